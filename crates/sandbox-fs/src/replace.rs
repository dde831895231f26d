//! Saving a small file of our own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use super::sync_directory;

/// Replaces the file in one step. With `sync`, a power cut leaves the old content or the new, and
/// only the new once this has returned.
///
/// A full disk has no room for a second copy, so an existing file is then rewritten in place.
pub fn replace(path: &Path, content: &[u8], sync: bool) -> io::Result<()> {
    let temporary = path.with_extension("part");
    let write_and_rename = || {
        let _ = fs::remove_file(&temporary);
        let mut file = File::create_new(&temporary)?;
        file.write_all(content)?;
        if sync {
            file.sync_data()?;
        }
        fs::rename(&temporary, path)
    };
    let Err(error) = write_and_rename() else {
        return path.parent().filter(|_| sync).map_or(Ok(()), sync_directory);
    };
    let _ = fs::remove_file(&temporary);
    let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    if is_full && fits_in_place(path, content.len() as u64) {
        let mut file = File::options().write(true).open(path)?;
        file.write_all(content)?;
        file.set_len(content.len() as u64)?;
        return if sync { file.sync_data() } else { Ok(()) };
    }
    Err(error)
}

/// A write that needs a new block could fail half way, and leave neither the old content nor the new.
fn fits_in_place(path: &Path, length: u64) -> bool {
    use std::os::unix::fs::MetadataExt;
    fs::symlink_metadata(path).is_ok_and(|old| old.is_file() && length <= old.blocks() * 512)
}
