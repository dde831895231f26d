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

/// Opens the absolute `path` for reading. It fails at any link, and does not wait for a pipe's writer.
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    // A process's open descriptor, as `<(…)` names one, is a link that only the kernel makes.
    if path.starts_with("/proc") && path.parent().is_some_and(|parent| parent.ends_with("fd")) {
        return Ok(openat(CWD, path, flags - OFlags::NOFOLLOW, Mode::empty())?);
    }
    let dir = open_dir(path.parent().unwrap_or(path), false)?;
    Ok(openat(&dir, path.file_name().unwrap_or(".".as_ref()), flags, Mode::empty())?)
}
