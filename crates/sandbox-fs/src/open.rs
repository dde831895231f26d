//! Opening a path that had no link in it when it was checked, so that none can be slipped in since.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use rustix::fs::{CWD, Mode, OFlags, mkdirat, openat};
use rustix::io::Errno;

/// Passing through a folder needs no right to list it.
#[cfg(target_os = "linux")]
const PASS: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS: OFlags = OFlags::RDONLY;

/// A handle for calls relative to the folder at the absolute `path`. With `create`, what is missing is made.
pub fn open_folder(path: &Path, create: bool) -> io::Result<OwnedFd> {
    let flags = PASS | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = openat(CWD, "/", flags, Mode::empty())?;
    for part in path.components().filter(|part| *part != Component::RootDir) {
        let name = part.as_os_str();
        folder = match openat(&folder, name, flags, Mode::empty()) {
            Err(Errno::NOENT) if create => match mkdirat(&folder, name, Mode::from_raw_mode(0o777))
            {
                Ok(()) | Err(Errno::EXIST) => openat(&folder, name, flags, Mode::empty())?,
                Err(error) => return Err(error.into()),
            },
            opened => opened?,
        };
    }
    Ok(folder)
}

/// Opens the absolute `path` for reading. It fails at any link, and does not wait for a pipe's writer.
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    // A process's open descriptor, as `<(…)` names one, is a link that only the kernel makes.
    if path.starts_with("/proc") && path.parent().is_some_and(|parent| parent.ends_with("fd")) {
        return Ok(openat(CWD, path, flags - OFlags::NOFOLLOW, Mode::empty())?);
    }
    let folder = open_folder(path.parent().unwrap_or(path), false)?;
    Ok(openat(&folder, path.file_name().unwrap_or(".".as_ref()), flags, Mode::empty())?)
}
