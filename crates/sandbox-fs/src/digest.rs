//! Hashing a stream while it is copied.

use std::io::{self, Read, Write};

use sha2::{Digest, Sha256};

/// Copies all of `content`, and gives its size and its digest: SHA-256, in hex.
pub fn copy_and_digest(content: impl Read, out: &mut impl Write) -> io::Result<(u64, String)> {
    copy_and_hash(content, out).map(|(size, hash)| (size, hex::encode(hash)))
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

/// Copies exactly `length` bytes, and gives their digest.
pub fn copy_exactly(input: impl Read, length: u64, out: &mut impl Write) -> io::Result<[u8; 32]> {
    match copy_and_hash(input.take(length), out)? {
        (copied, digest) if copied == length => Ok(digest),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
