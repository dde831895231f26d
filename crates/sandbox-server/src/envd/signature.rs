//! URLs for one file that a client has signed with its sandbox's token.

use axum::extract::Request;
use axum::http::{Method, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use crate::body::Query;
use crate::keys::is_same;
use crate::refusal::{Refusal, Result};

pub const FILES: &str = "/files";

#[derive(Deserialize)]
#[serde(bound(deserialize = ""))]
pub struct SignedUrl {
    #[serde(default)]
    path: String,
    #[serde(default)]
    username: String,
    signature: String,
    /// In seconds since 1970.
    signature_expiration: Option<u64>,
    #[serde(skip)]
    operation: &'static str,
}

impl SignedUrl {
    /// `None` if the request is not for a file, or has no signature.
    pub fn of(request: &Request, now: u64) -> Result<Option<Self>> {
        let operation = match *request.method() {
            _ if request.uri().path() != FILES => return Ok(None),
            Method::GET | Method::HEAD => "read",
            Method::POST => "write",
            _ => return Ok(None),
        };
        let Ok(url) = Query::<Self>::of(request.uri()) else { return Ok(None) };
        if url.signature_expiration.is_some_and(|end| end < now / 1000) {
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, "this URL's signature has expired"));
        }
        // The signed text has colons between its parts, so one in the user's name could move a part of the path there.
        Ok(Some(Self { operation, ..url }).filter(|url| !url.username.contains(':')))
    }

    pub fn is_signed_with(&self, token: &str) -> bool {
        let Self { path, username, signature, signature_expiration, operation } = self;
        let end = signature_expiration.map(|end| format!(":{end}")).unwrap_or_default();
        let signed =
            digest(&SHA256, format!("{path}:{operation}:{username}:{token}{end}").as_bytes());
        is_same(signature, &format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(signed)))
    }
}
