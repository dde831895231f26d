//! How a host learns what has changed in a directory. Each message is a line of JSON.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Text;

/// A path and a link's target, each of 4,096 bytes that are written as numbers, fit in this.
const MAX_LINE: u64 = 64 << 10;

/// Paths start at the directory that was asked about.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Listed {
    File {
        path: Text,
        mode: u32,
        size: u64,
    },
    Link {
        path: Text,
        target: Text,
    },
    /// A directory that could not be listed.
    Closed {
        path: Text,
        why: String,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wanted {
    pub path: Text,
    /// The digest of the content that the host has already.
    pub unless: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "snake_case")]
pub enum Fetched {
    Same,
    /// It has gone since it was listed.
    Gone,
    /// Followed by `size` bytes.
    Content {
        size: u64,
    },
}

pub fn write_line(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, message)?;
    out.write_all(b"\n")
}

/// `None` at the end of the stream.
pub fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    if input.take(MAX_LINE).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    Ok(Some(serde_json::from_slice(&line)?))
}

/// Copies all of `content`, and gives its size and its digest: SHA-256, in hex.
pub fn copy_and_digest(content: impl Read, out: &mut impl Write) -> io::Result<(u64, String)> {
    copy_and_hash(content, out).map(|(size, hash)| (size, hex(&hash)))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}

/// Copies all of `content`, and gives its length and its SHA-256.
pub fn copy_and_hash(mut content: impl Read, out: &mut impl Write) -> io::Result<(u64, [u8; 32])> {
    let (mut hasher, mut size, mut buffer) = (Sha256::new(), 0, [0; 32 << 10]);
    loop {
        let piece = match content.read(&mut buffer) {
            Ok(0) => break,
            Ok(length) => &buffer[..length],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        };
        hasher.update(piece);
        out.write_all(piece)?;
        size += piece.len() as u64;
    }
    Ok((size, hasher.finalize().into()))
}
