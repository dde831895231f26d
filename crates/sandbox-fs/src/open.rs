//! Opening a path that had no link in it when it was checked, so that none can be slipped in since.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use rustix::fs::{CWD, Mode, OFlags, mkdirat, openat};
use rustix::io::Errno;

/// Passing through a directory needs no right to list it.
#[cfg(target_os = "linux")]
const PASS: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS: OFlags = OFlags::RDONLY;

/// A handle for calls relative to the directory at the absolute `path`. With `create`, what is missing is made.
pub fn open_dir(path: &Path, create: bool) -> io::Result<OwnedFd> {
    let flags = PASS | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut dir = openat(CWD, "/", flags, Mode::empty())?;
    for part in path.components().filter(|part| *part != Component::RootDir) {
        let name = part.as_os_str();
        dir = match openat(&dir, name, flags, Mode::empty()) {
            Err(Errno::NOENT) if create => match mkdirat(&dir, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => openat(&dir, name, flags, Mode::empty())?,
                Err(error) => return Err(error.into()),
            },
            opened => opened?,
        };
    }
    Ok(dir)
}
