//! Deleting a tree of any depth, with a few descriptors and no recursion.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, fchmod, fstat, openat, unlinkat};
use rustix::io::Errno;

const DIR: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// What to do with a directory that its owner has closed to itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Locked {
    /// Fail, as `rm -r` does.
    Refuse,
    Unlock,
}

/// A directory on the way down whose files are gone.
struct Level {
    name: CString,
    identity: (u64, u64),
    dirs: Vec<CString>,
}

/// Deletes `path` and all below it, and follows no link there. What is gone already is no error.
pub fn remove_all(path: &Path, locked: Locked) -> io::Result<()> {
    let root = CString::new(path.as_os_str().as_bytes())?;
    let Some((mut dir, level)) = enter(CWD, root, locked)? else { return Ok(()) };
    let mut levels = vec![level];
    while let Some(mut level) = levels.pop() {
        if let Some(name) = level.dirs.pop() {
            levels.push(level);
            if let Some((inner, level)) = enter(dir.as_fd(), name, locked)? {
                dir = inner;
                levels.push(level);
            }
        } else if let Some(parent) = levels.last() {
            dir = openat(&dir, c"..", DIR, Mode::empty())?;
            // Had someone moved it meanwhile, `..` would lead out of the tree.
            if identity(&dir)? != parent.identity {
                return Err(io::Error::other("a directory was moved while it was being deleted"));
            }
            unless_gone(unlinkat(&dir, &level.name, AtFlags::REMOVEDIR))?;
        } else {
            unless_gone(unlinkat(CWD, &level.name, AtFlags::REMOVEDIR))?;
        }
    }
    Ok(())
}

/// Opens a directory and deletes all in it but directories. `None` if `name` was no directory, and is gone now.
fn enter(
    parent: BorrowedFd<'_>,
    name: CString,
    locked: Locked,
) -> io::Result<Option<(OwnedFd, Level)>> {
    let mut opened = openat(parent, &name, DIR, Mode::empty());
    if locked == Locked::Unlock && matches!(opened, Err(Errno::ACCESS)) {
        unlock(parent, &name)?;
        opened = openat(parent, &name, DIR, Mode::empty());
    }
    let dir = match opened {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
            return unless_gone(unlinkat(parent, &name, AtFlags::empty())).map(|()| None);
        }
        opened => opened?,
    };
    if locked == Locked::Unlock && fstat(&dir)?.st_mode & 0o700 != 0o700 {
        // If it is another user's, deleting what is in it says so.
        let _ = fchmod(&dir, Mode::RWXU);
    }
    let mut dirs = Vec::new();
    for entry in Dir::read_from(&dir)? {
        let entry = entry?;
        match entry.file_type() {
            _ if [c".", c".."].contains(&entry.file_name()) => {}
            FileType::Directory | FileType::Unknown => dirs.push(entry.file_name().to_owned()),
            _ => unless_gone(unlinkat(&dir, entry.file_name(), AtFlags::empty()))?,
        }
    }
    let level = Level { name, identity: identity(&dir)?, dirs };
    Ok(Some((dir, level)))
}

/// Linux cannot change a mode by name without following a link, but it can through a handle's name in /proc.
#[cfg(target_os = "linux")]
fn unlock(parent: BorrowedFd<'_>, name: &CStr) -> Result<(), Errno> {
    use std::os::fd::AsRawFd;
    let handle = openat(parent, name, DIR | OFlags::PATH, Mode::empty())?;
    rustix::fs::chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::RWXU)
}

#[cfg(not(target_os = "linux"))]
fn unlock(parent: BorrowedFd<'_>, name: &CStr) -> Result<(), Errno> {
    rustix::fs::chmodat(parent, name, Mode::RWXU, AtFlags::SYMLINK_NOFOLLOW)
}

#[allow(clippy::unnecessary_cast, reason = "the types differ among platforms")]
fn identity(dir: &OwnedFd) -> Result<(u64, u64), Errno> {
    fstat(dir).map(|stat| (stat.st_dev as u64, stat.st_ino as u64))
}

fn unless_gone(result: Result<(), Errno>) -> io::Result<()> {
    match result {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
