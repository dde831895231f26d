//! Writes a tree stream to disk. Every step is relative to an open folder and follows no link, so
//! nothing in the stream, and no link already in the destination, leads outside it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::staged::temporary_name;
use super::{Entry, MAX_DEPTH, Staged, Totals};
use crate::{Failure, FailureKind};

const MAX_HEADER: u64 = 64 << 10;
/// Set-id bits from the other side would be a way to run as whoever unpacked.
const KEPT_MODE_BITS: u32 = 0o1777;

/// Unpacks as `cp -r` would: into `destination` if that is a folder or ends in `/`, else as it.
///
/// With `expected`, the tree's root must have that name: a sender may not choose what it replaces.
pub fn unpack(
    input: &mut impl BufRead,
    destination: &Path,
    expected: Option<&OsStr>,
) -> Result<Totals, Failure> {
    let failed = |error| Failure::io(destination.display(), error);
    let root = read_entry(input).map_err(failed)?;
    let sent = match &root {
        Entry::File { name, .. } | Entry::Folder { name, .. } => {
            OsStr::from_bytes(&name.0).to_owned()
        }
        _ => return Err(failed(malformed("a root that is no file or folder"))),
    };
    if expected.is_some_and(|expected| expected != sent) {
        return Err(failed(malformed("another name than was asked for")));
    }
    if destination.metadata().is_ok_and(|existing| !existing.is_file() && !existing.is_dir()) {
        return Err(failed(io::Error::other(
            "a device, pipe or socket is not replaced; use - to stream to one",
        )));
    }
    let inside = destination.is_dir() || destination.as_os_str().as_bytes().ends_with(b"/");
    let (parent, name) = match (inside, destination.parent(), destination.file_name()) {
        (false, Some(parent), Some(name)) if parent.as_os_str().is_empty() => {
            (Path::new("."), name)
        }
        (false, Some(parent), Some(name)) => (parent, name),
        _ => (destination, &*sent),
    };
    fs::create_dir_all(parent).map_err(failed)?;
    let folder = File::open(parent).map_err(failed)?;
    let mut unpacker = Unpacker { input, totals: Totals::default() };
    if name == "." && matches!(root, Entry::Folder { .. }) {
        unpacker.children(folder.as_fd(), parent, 0)?;
    } else {
        unpacker.entry(&root, folder.as_fd(), parent, name, 0)?;
    }
    Ok(unpacker.totals)
}

struct Unpacker<'a, R> {
    input: &'a mut R,
    totals: Totals,
}

impl<R: BufRead> Unpacker<'_, R> {
    fn children(
        &mut self,
        folder: BorrowedFd<'_>,
        path: &Path,
        depth: usize,
    ) -> Result<(), Failure> {
        loop {
            let entry =
                read_entry(self.input).map_err(|error| Failure::io(path.display(), error))?;
            let (Entry::File { name, .. }
            | Entry::Link { name, .. }
            | Entry::Folder { name, .. }
            | Entry::Special { name }) = &entry
            else {
                return Ok(());
            };
            self.entry(&entry, folder, path, OsStr::from_bytes(&name.0), depth + 1)?;
        }
    }

    fn entry(
        &mut self,
        entry: &Entry,
        folder: BorrowedFd<'_>,
        parent: &Path,
        name: &OsStr,
        depth: usize,
    ) -> Result<(), Failure> {
        if matches!(name.as_bytes(), b"" | b"." | b"..")
            || name.as_bytes().contains(&b'/')
            || depth > MAX_DEPTH
        {
            return Err(Failure::io(parent.display(), malformed(&format!("the name {name:?}"))));
        }
        let path = parent.join(name);
        let failed = |error: io::Error| Failure::io(path.display(), error);
        match entry {
            Entry::File { mode, size, modified, .. } => {
                self.file(folder, name, *mode, *size, *modified).map_err(failed)
            }
            Entry::Link { target, .. } => {
                link(folder, name, OsStr::from_bytes(&target.0)).map_err(failed)
            }
            Entry::Folder { mode, .. } => {
                let created = match rustix::fs::mkdirat(folder, name, Mode::RWXU) {
                    Err(Errno::EXIST) => false,
                    result => result.map(|()| true).map_err(|error| failed(error.into()))?,
                };
                let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let inner =
                    rustix::fs::openat(folder, name, flags, Mode::empty()).map_err(|error| {
                        match error {
                            Errno::LOOP | Errno::NOTDIR => {
                                let message = format!(
                                    "{}: a file or link is where this folder would go",
                                    path.display()
                                );
                                Failure::new(FailureKind::InvalidInput, message)
                            }
                            _ => failed(error.into()),
                        }
                    })?;
                let filled = self.children(inner.as_fd(), &path, depth);
                if created {
                    let mode = Mode::from_raw_mode((mode & KEPT_MODE_BITS) as _);
                    rustix::fs::fchmod(&inner, mode).map_err(|error| failed(error.into()))?;
                }
                filled
            }
            Entry::Special { .. } | Entry::End => {
                self.totals.skipped += 1;
                Ok(())
            }
        }
    }

    fn file(
        &mut self,
        folder: BorrowedFd<'_>,
        name: &OsStr,
        mode: u32,
        size: u64,
        modified: i64,
    ) -> io::Result<()> {
        let mut staged = Staged::create(folder)?;
        if io::copy(&mut self.input.take(size), &mut staged.file)? != size {
            return Err(cut_short());
        }
        if let Some(time) = u64::try_from(modified)
            .ok()
            .and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)))
        {
            let _ = staged.file.set_modified(time);
        }
        self.totals.bytes += size;
        staged.commit(name, mode & KEPT_MODE_BITS)
    }
}

fn link(folder: BorrowedFd<'_>, name: &OsStr, target: &OsStr) -> io::Result<()> {
    let temporary = temporary_name();
    rustix::fs::symlinkat(target, folder, &temporary)?;
    rustix::fs::renameat(folder, &temporary, folder, name).map_err(|error| {
        let _ = rustix::fs::unlinkat(folder, &temporary, AtFlags::empty());
        error.into()
    })
}

fn read_entry(input: &mut impl BufRead) -> io::Result<Entry> {
    let mut line = Vec::new();
    input.take(MAX_HEADER).read_until(b'\n', &mut line)?;
    if line.is_empty() {
        return Err(cut_short());
    }
    serde_json::from_slice(&line).map_err(|_| malformed("a malformed entry"))
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the copy was cut short")
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("refused a copy that holds {what}"))
}
