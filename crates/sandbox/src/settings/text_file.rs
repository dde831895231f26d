//! Reading a small text file, however an editor saved it.

use std::io::Read;
use std::path::Path;

use sandbox_domain::{Error, ErrorKind, Result};

pub const LIMIT: usize = 1 << 20;

pub fn too_large(path: &Path) -> Error {
    Error::new(
        ErrorKind::LimitExceeded,
        format!("{} is over the limit of 1 MiB", path.display()),
        "check that it is the right file, and shorten it",
    )
}

/// The text, with no byte order mark and with `\n` for every line end.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(LIMIT as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| {
        Error::invalid(
            format!("cannot read {}: {error}", path.display()),
            "check the path and its permissions",
        )
    })?;
    if bytes.len() > LIMIT {
        return Err(too_large(path));
    }
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().map(|pair| unit(*pair)).collect::<Vec<_>>())
            .map_err(|_| 1)
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => std::str::from_utf8(&bytes)
            .map(String::from)
            .map_err(|error| line_at(&bytes, error.valid_up_to())),
    };
    let text = text.map_err(|line| {
        Error::invalid(
            format!("{}, line {line}: this is not UTF-8", path.display()),
            "save the file as UTF-8",
        )
    })?;
    Ok(text
        .trim_start_matches('\u{feff}')
        .trim_end_matches('\u{1a}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

pub fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}
