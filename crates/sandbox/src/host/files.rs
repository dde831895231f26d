//! Reads and writes host files that may lie where a sandbox can write, so that one may be a pipe or a link.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, openat};
use sandbox_domain::Error;
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_fs::{AtomicFile, Directory, Durability};

/// How long a pipe may go without a writer.
const FIRST_WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a pipe's writer may take.
#[derive(Clone, Copy, PartialEq)]
pub enum PipeWait {
    /// Enough for a person to unlock a password manager.
    OneMinute,
    Unlimited,
}

/// Reads up to `max_size` bytes of the file or pipe at `real`, which had no link in it when it was traced.
pub fn read_traced(real: &Path, max_size: u64, pipe_wait: PipeWait) -> io::Result<Vec<u8>> {
    let mut file = File::from(sandbox_fs::open_without_links(real)?).take(max_size);
    let started = Instant::now();
    let is_late = || pipe_wait == PipeWait::OneMinute && started.elapsed().as_secs() >= 60;
    let timed_out =
        |why| io::Error::new(io::ErrorKind::TimedOut, format!("it is a pipe, and {why}"));
    let mut bytes = Vec::new();
    // A pipe that has never had a writer reads as empty, but does not poll as ready.
    let mut is_ready = wait_readable(file.get_ref(), FIRST_WRITE_TIMEOUT)?;
    loop {
        match file.read_to_end(&mut bytes) {
            Ok(_) if is_ready => return Ok(bytes),
            Ok(_) => return Err(timed_out("nothing has written to it in 5 s")),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_) if is_late() => {
                return Err(timed_out("its writer has not finished in a minute"));
            }
            Err(_) => drop(wait_readable(file.get_ref(), Duration::from_secs(1))?),
        }
        is_ready = true;
    }
}

fn wait_readable(file: &File, time: Duration) -> io::Result<bool> {
    let time = Timespec { tv_sec: time.as_secs() as _, tv_nsec: 0 };
    let ready = || poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&time));
    Ok(rustix::io::retry_on_intr(ready)? > 0)
}

/// Reads the first 4 KiB of a regular file that may be executed.
pub fn program_start(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::from(sandbox_fs::open_without_links(path)?);
    if !file.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = Vec::with_capacity(4 << 10);
    file.take(4 << 10).read_to_end(&mut bytes).map(|_| bytes)
}

/// Reads a regular file of at most 64 KiB.
pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    const MAX_SIZE: u64 = 64 << 10;
    let file = File::from(sandbox_fs::open_without_links(path)?);
    if !file.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SIZE) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = Vec::new();
    file.take(MAX_SIZE).read_to_end(&mut bytes).map(|_| bytes)
}

pub fn write_small(path: &Path, content: &[u8]) -> io::Result<()> {
    let (dir, name) = dir_for(path)?;
    let mut file = AtomicFile::create(&dir)?;
    file.file.write_all(content)?;
    file.commit(name, Durability::Unsynced)
}

pub fn make_empty(path: &Path, kind: PathKind) -> io::Result<()> {
    if kind == PathKind::Directory {
        return Directory::create_all(path).map(drop);
    }
    let (dir, name) = dir_for(path)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    match openat(dir, name, flags, Mode::from_raw_mode(0o644)) {
        Ok(_) | Err(rustix::io::Errno::EXIST) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// The directory that is to hold the file `path`, made if need be, and the file's name.
fn dir_for(path: &Path) -> io::Result<(Directory, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok((Directory::create_all(parent)?, name))
}

/// The error for a path that the user gave. Its message begins with `what`, such as `cannot read`.
pub fn path_error(what: &str, path: &Path, error: io::Error, hint: &str) -> Error {
    Error::invalid(format!("{what} {}: {error}", path.display()), hint).caused_by(error)
}
