//! Hashing a stream, and writing a line of JSON.

use std::io::{self, Read, Write};

use serde::Serialize;
use sha2::{Digest, Sha256};

pub fn write_line(out: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, message)?;
    out.write_all(b"\n")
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
