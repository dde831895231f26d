//! The upload of a template's files. Clients send it with no key, so its link is signed.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};

use super::sandboxes::{Caller, Shared};
use crate::app::App;
use crate::body::{self, MAX_UPLOAD, Path, Query};
use crate::keys::{Client, Purpose};
use crate::refusal::Result;

pub const PREFIX: &str = "/uploads/";
/// How long a link works, in milliseconds.
const LINK_LIFETIME: u64 = 60 * 60 * 1000;

/// The scheme, host and port by which the client has reached this server.
#[derive(Clone)]
pub struct Origin(pub String);

#[derive(Deserialize)]
struct Signature {
    expires: u64,
    signature: String,
}

pub async fn link(
    app: Shared,
    client: Caller,
    Extension(origin): Extension<Origin>,
    Path((id, hash)): Path<(String, String)>,
) -> Result<(StatusCode, Json<Value>)> {
    app.backend.template(&client.owner, &id).await?;
    let is_present = app.backend.has_upload(&client.owner, &hash)?;
    let expires = app.backend.now() + LINK_LIFETIME;
    let signature = client.token(Purpose::Upload, &format!("{hash}:{expires}"));
    let url = format!("{}{PREFIX}{hash}?expires={expires}&signature={signature}", origin.0);
    Ok((StatusCode::CREATED, Json(json!({ "present": is_present, "url": url }))))
}

/// The client that was given this link, and the hash that it is for.
pub fn signer<'a>(app: &'a App, request: &Request) -> Option<(&'a Arc<Client>, String)> {
    let hash =
        request.uri().path().strip_prefix(PREFIX).filter(|_| request.method() == Method::PUT)?;
    let Signature { expires, signature } = Query::of(request.uri()).ok()?;
    let client = app.keys.with_token(Purpose::Upload, &format!("{hash}:{expires}"), &signature)?;
    (app.backend.now() < expires).then(|| (client, hash.into()))
}

pub async fn save(app: &App, client: &Client, hash: &str, body: Body) -> Result<Response> {
    app.backend
        .save_upload(&client.owner, hash, body::reader(body::chunks(body, MAX_UPLOAD)?))
        .await?;
    Ok(StatusCode::OK.into_response())
}
