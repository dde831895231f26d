//! Reads a small text file, however an editor saved it.

use std::path::Path;

use sandbox_domain::{Error, ErrorKind, Result};

use super::paths::PathResolver;
use super::pipes;
use crate::host::{PipeWait, path_error, read_traced};

pub const MAX_SIZE: usize = 1 << 20;

pub fn too_large(path: &Path) -> Error {
    let message = format!("{} is over the limit of 1 MiB", path.display());
    Error::new(ErrorKind::LimitExceeded, message, "check that it is the right file, and shorten it")
}

/// Reads the text, with no byte order mark and with `\n` for every line end.
pub fn read(path: &Path, resolver: &PathResolver<'_>) -> Result<String> {
    let (text, is_malformed) = read_lossily(path, resolver)?;
    if is_malformed {
        let line = line_at(text.as_bytes(), text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        let message = format!("{}, line {line}: this is not UTF-8", path.display());
        return Err(Error::invalid(message, "save the file as UTF-8"));
    }
    Ok(text)
}

/// As [`read`], and whether U+FFFD stands for any bytes that are not text.
pub fn read_lossily(path: &Path, resolver: &PathResolver<'_>) -> Result<(String, bool)> {
    let real = resolver.real(path)?;
    let read = || read_traced(&real, MAX_SIZE as u64 + 1, PipeWait::OneMinute);
    let bytes = if pipes::is_pipe(&real) { pipes::read_exclusively(&real, read) } else { read() };
    let hint = "check the path and its permissions";
    let bytes = bytes.map_err(|error| path_error("cannot read", path, error, hint))?;
    if bytes.len() > MAX_SIZE {
        return Err(too_large(path));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    Ok((text.replace("\r\n", "\n").replace('\r', "\n"), is_malformed))
}

/// The number of the line that has this offset, from 1.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}
