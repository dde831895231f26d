//! Sandboxes that a server lends to its clients. Start at [`lease::Lease`], the record of one, and [`ceiling::Ceiling`], which bounds what a client gets.
//!
//! Times are in milliseconds since 1970. An owner is a digest of a client's key.

pub mod ceiling;
pub mod egress;
pub mod launch;
pub mod lease;
pub mod recipe;
pub mod template;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::state::versioned;
use crate::{Error, ErrorKind, Result};

const FORMAT: u32 = 1;

/// What a server stores, each under its id.
pub trait Document: Serialize + DeserializeOwned {
    /// The name of the collection that holds these.
    const KIND: &str;

    fn encode(&self) -> Vec<u8> {
        versioned::encode(FORMAT, self)
    }

    fn decode(id: &str, bytes: &[u8]) -> Result<Self> {
        let what = format!("the record {id} of the server's {}", Self::KIND);
        let damaged = || Error::new(ErrorKind::Corrupt, format!("{what} is damaged"), "delete it");
        versioned::decode(FORMAT, &what, bytes)?.ok_or_else(damaged)
    }
}

/// Whether `text` is spelled as the id of a sandbox or a template. Nothing else may become a file's or an object's name.
pub fn is_an_id(text: &str) -> bool {
    text.len() == 20 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// The id that these parts always give.
pub fn id_of(parts: &[&str]) -> String {
    crate::state::identity::sha256_hex(parts.join("\0"))[..20].into()
}

pub(crate) fn over_limit(message: impl AsRef<str>, hint: &str) -> Error {
    Error::new(ErrorKind::LimitExceeded, message, hint)
}
