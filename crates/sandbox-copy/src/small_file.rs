//! Reading a small file of the host's, such as a `.gitignore`, without following a link.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sandbox_domain::Result;
use sandbox_domain::working_copy::tokens::{MAX_SEARCHED, Tokens};
use sandbox_fs::is_absence;

use crate::errors::failed;

/// The most that is read.
const MAX_SIZE: u64 = 4 << 20;

/// The content of a small regular file, if one is there and no link is on the way.
pub fn read_small_file(path: &Path) -> Result<Option<Vec<u8>>> {
    let read = || {
        let file = match sandbox_fs::open_without_links(path) {
            Err(error) if is_absence(&error) => return Ok(None),
            opened => File::from(opened?),
        };
        let mut bytes = Vec::new();
        if file.metadata()?.is_file() {
            file.take(MAX_SIZE).read_to_end(&mut bytes)?;
            return Ok(Some(bytes));
        }
        Ok(None)
    };
    read().map_err(|error| failed(path, error))
}

/// Whether a file has one of `tokens`. It is false for one that cannot be read.
pub fn holds_a_token(path: &Path, size: u64, tokens: &Tokens) -> bool {
    size <= MAX_SEARCHED
        && read_small_file(path).is_ok_and(|content| content.is_some_and(|it| tokens.are_in(&it)))
}
