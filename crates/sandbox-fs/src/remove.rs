//! Deleting a tree of any depth.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, fchmod, fstat, unlinkat};
use rustix::io::Errno;

use crate::directory::{Directory, unless_absent};
use crate::walk::{Step, Walk};

/// What to do with a directory that its owner has closed to itself.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadOnlyDirs {
    /// Fail, as `rm -r` does.
    Refuse,
    /// Give its owner all rights to it.
    Unlock,
}

/// Deletes `path` and all below it, and follows no link there. What is gone already is no error.
pub fn remove_all(path: &Path, locked: ReadOnlyDirs) -> io::Result<()> {
    let mut walk = Walk::at(path);
    while let Some(step) = walk.step()? {
        let (entry, flags) = match step {
            Step::Entry(entry) => {
                if matches!(entry.kind, FileType::Directory | FileType::Unknown)
                    && let Some(dir) = open_to_empty(walk.dir(), &entry.name, locked)?
                {
                    walk.enter_opened(&entry, dir)?;
                    continue;
                }
                (entry, AtFlags::empty())
            }
            Step::Leave(entry) => (entry, AtFlags::REMOVEDIR),
        };
        unless_absent(unlinkat(walk.dir(), &entry.name, flags))?;
    }
    Ok(())
}

/// Opens a directory whose entries are to be deleted. `None` if `name` is no directory.
fn open_to_empty(
    parent: &Directory,
    name: &OsStr,
    locked: ReadOnlyDirs,
) -> io::Result<Option<Directory>> {
    let mut opened = parent.open_entry(name, OFlags::DIRECTORY);
    if locked == ReadOnlyDirs::Unlock && matches!(opened, Err(Errno::ACCESS)) {
        grant_owner_all(parent, name)?;
        opened = parent.open_entry(name, OFlags::DIRECTORY);
    }
    let dir = match opened {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
        opened => opened?,
    };
    if locked == ReadOnlyDirs::Unlock && fstat(&dir)?.st_mode & 0o700 != 0o700 {
        // If it is another user's, deleting what is in it says so.
        let _ = fchmod(&dir, Mode::RWXU);
    }
    Ok(Some(dir.into()))
}

/// Sets a directory's mode to 0700 through a handle's name in /proc, since Linux's `chmod` of its own name follows a link.
#[cfg(target_os = "linux")]
fn grant_owner_all(parent: &Directory, name: &OsStr) -> Result<(), Errno> {
    use std::os::fd::AsRawFd;
    let handle = parent.open_entry(name, OFlags::DIRECTORY | OFlags::PATH)?;
    rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::RWXU)
}

#[cfg(not(target_os = "linux"))]
fn grant_owner_all(parent: &Directory, name: &OsStr) -> Result<(), Errno> {
    rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::SYMLINK_NOFOLLOW)
}
