//! JSON documents that say which format they have.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Serialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

pub fn encode(format: u32, content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec_pretty(&Versioned { format, content }).unwrap_or_default()
}

/// Reads a document. `None` if it is damaged, an error if its format is newer than `supported`.
pub fn decode<T: DeserializeOwned>(supported: u32, what: &str, bytes: &[u8]) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Header {
        format: u64,
    }
    match serde_json::from_slice::<Header>(bytes) {
        Ok(Header { format }) if format > supported.into() => Err(newer(what, &format.to_string())),
        Ok(_) => Ok(serde_json::from_slice(bytes).ok()),
        Err(_) => Ok(None),
    }
}

/// The error for stored data whose format this release cannot read.
pub fn newer(what: &str, format: &str) -> Error {
    let message = format!("{what} has the format {format}, which is newer than this release reads");
    Error::unsupported(message, "upgrade sandbox; nothing was changed")
}
