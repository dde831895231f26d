//! A sandbox's copy of the guest. Those of the built-in one are links to one file, so that it is on disk and in memory once.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use sandbox_fs::{FileLock, LockMode, unless_absent, write_program};

use crate::init_process::boot_id;

/// The directory of the shared files, beside the sandboxes. The sweep takes it like any leftover, and it is made again.
const SHARED: &str = ".guests";

/// The guest that is built in. A sandbox's own may be older, or for another CPU.
pub static BUILT_IN: OnceLock<BuiltInGuest> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct BuiltInGuest {
    pub program: &'static [u8],
    /// A hash of the program, from its build. To read all of it would take a millisecond of each start.
    pub id: &'static str,
}

/// The shared file for `program`, if that is the built-in guest. It is named for this boot of the machine, since it is not synced.
fn shared_file(root: &Path, program: &[u8]) -> io::Result<Option<PathBuf>> {
    let Some(guest) = BUILT_IN.get().filter(|guest| std::ptr::eq(guest.program, program)) else {
        return Ok(None);
    };
    Ok(Some(root.join(SHARED).join(format!("{}-{}", guest.id, boot_id()?))))
}

/// Puts `program` at `path` in one step, and leaves the file that was there as it is. No sandbox can write to its own.
pub fn place(root: &Path, path: &Path, program: &[u8]) -> io::Result<()> {
    let Some(shared) = shared_file(root, program)? else { return write_program(path, program) };
    let link = path.with_extension("new");
    unless_absent(fs::remove_file(&link))?;
    if fs::hard_link(&shared, &link).is_ok() {
        // One that `write_program` still has locked cannot be run yet.
        if FileLock::try_acquire(&link, LockMode::Shared)?.is_some() {
            return fs::rename(&link, path);
        }
        fs::remove_file(&link)?;
    }
    write_program(path, program)?;
    // If this fails, the next sandbox writes a file of its own too.
    let _ = fs::create_dir_all(root.join(SHARED)).and_then(|()| fs::hard_link(path, shared));
    Ok(())
}

/// As [`place`], unless `path` is `program` already. True if it was not.
pub fn update(root: &Path, path: &Path, program: &[u8]) -> io::Result<bool> {
    if holds(path, program).unwrap_or(false) {
        return Ok(false);
    }
    if let Some(shared) = shared_file(root, program)?
        && matches!(holds(&shared, program), Ok(false))
    {
        fs::remove_file(shared)?;
    }
    place(root, path, program).map(|()| true)
}

/// Whether a file is `program`. It is read in pieces, since fresh pages for all of it would cost more than the reading.
fn holds(path: &Path, program: &[u8]) -> io::Result<bool> {
    let (mut file, mut buffer) = (File::open(path)?, [0; 64 << 10]);
    if file.metadata()?.len() != program.len() as u64 {
        return Ok(false);
    }
    for expected in program.chunks(buffer.len()) {
        let piece = &mut buffer[..expected.len()];
        io::Read::read_exact(&mut file, piece)?;
        if piece != expected {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn only_the_built_in_guest_is_shared_and_a_damaged_one_is_replaced() {
        let built_in = BUILT_IN.get_or_init(|| BuiltInGuest { program: b"new", id: "1" }).program;
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        let place = |name: &str, program: &[u8]| {
            place(root.path(), &path(name), program).unwrap();
            assert_eq!(fs::read(path(name)).unwrap(), program);
            path(name).metadata().unwrap().ino()
        };
        let first = place("first", built_in);
        assert_eq!(place("second", built_in), first);
        assert_ne!(place("other", b"old"), first);

        assert!(!update(root.path(), &path("first"), built_in).unwrap());
        fs::write(path("first"), "bad").unwrap();
        assert!(update(root.path(), &path("first"), built_in).unwrap());
        assert_eq!(fs::read(path("first")).unwrap(), built_in);
    }
}
