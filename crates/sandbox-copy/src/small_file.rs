//! Reading a small file of the host's, such as a `.gitignore`, without following a link.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::io::Errno;

/// The most that is read.
const MAX_SIZE: u64 = 4 << 20;

/// The content of a small regular file, if one is there and no link is on the way.
pub fn read_small_file(path: &Path) -> io::Result<Option<Vec<u8>>> {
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
}

pub fn is_absence(error: &io::Error) -> bool {
    let absent = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::NAMETOOLONG];
    Errno::from_io_error(error).is_some_and(|errno| absent.contains(&errno))
}
