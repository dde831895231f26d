//! Reads a file or directory into a tree stream. Every step is relative to an open directory and follows no
//! link, so whoever rearranges the tree meanwhile cannot bring in what is outside it.

use std::ffi::{CString, OsStr};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, SeekFrom};
use rustix::io::Errno;

use super::{Entry, MAX_DEPTH, Totals};
use crate::open_without_links;
use sandbox_protocol::{Failure, FailureKind, Text, root_name};

/// A shorter file is read whole before its size is told.
const PIECE: usize = 256 << 10;
const MAX_UNSIZED: u64 = 8 << 20;

/// Writes what `source` names to `out`. A link is followed only on the way to `source` itself.
pub fn pack(source: &Path, out: &mut impl Write) -> Result<Totals, Failure> {
    let opened = fs::canonicalize(source).and_then(|real| open_without_links(&real));
    pack_opened(opened.map_err(|error| Failure::io(source.display(), error))?, source, out)
}

/// As [`pack`], for a `source` that is open already.
pub fn pack_opened(
    opened: OwnedFd,
    source: &Path,
    out: &mut impl Write,
) -> Result<Totals, Failure> {
    let mut packer = Packer { out, totals: Totals::default(), buffer: Vec::new() };
    if !packer.opened(opened.into(), source, root_name(source), 0)? {
        let message = format!("{}: not a file or directory", source.display());
        return Err(Failure::new(FailureKind::InvalidInput, message));
    }
    packer.out.flush().map_err(|error| Failure::io(source.display(), error))?;
    Ok(packer.totals)
}

struct Packer<'a, W> {
    out: &'a mut W,
    totals: Totals,
    buffer: Vec<u8>,
}

fn text(name: &OsStr) -> Text {
    Text(name.as_bytes().into())
}

impl<W: Write> Packer<'_, W> {
    /// False if it is neither a file nor a directory.
    fn opened(
        &mut self,
        opened: File,
        path: &Path,
        name: &OsStr,
        depth: usize,
    ) -> Result<bool, Failure> {
        let failed = |error| Failure::io(path.display(), error);
        let metadata = opened.metadata().map_err(failed)?;
        if metadata.is_dir() {
            self.dir(&opened, &metadata, path, name, depth)?;
        } else if metadata.is_file() {
            let size = self.file(opened, &metadata, name).map_err(failed)?;
            self.totals.bytes += size;
            // A file of /sys says that it is longer than it is, and takes no room.
            if size < metadata.len() && metadata.blocks() > 0 {
                self.changed(path, name).map_err(failed)?;
            }
        }
        Ok(metadata.is_dir() || metadata.is_file())
    }

    fn dir(
        &mut self,
        dir: &File,
        metadata: &Metadata,
        path: &Path,
        name: &OsStr,
        depth: usize,
    ) -> Result<(), Failure> {
        if depth >= MAX_DEPTH {
            let message =
                format!("{}: directories nest more than {MAX_DEPTH} deep", path.display());
            return Err(Failure::new(FailureKind::LimitExceeded, message));
        }
        let failed = |error| Failure::io(path.display(), error);
        let children = children(dir).map_err(|error| failed(error.into()))?;
        self.header(&Entry::Directory { name: text(name), mode: metadata.mode() & 0o7777 })
            .map_err(failed)?;
        for child in children {
            let name = OsStr::from_bytes(child.as_bytes());
            self.child(dir, &path.join(name), name, depth + 1)?;
        }
        self.header(&Entry::End).map_err(failed)
    }

    fn child(
        &mut self,
        dir: &File,
        path: &Path,
        name: &OsStr,
        depth: usize,
    ) -> Result<(), Failure> {
        let failed = |error| Failure::io(path.display(), error);
        match look_at(dir, name) {
            Ok(Child::Link(target)) => {
                let target = Text(target.into_bytes());
                self.header(&Entry::Link { name: text(name), target }).map_err(failed)
            }
            Ok(Child::Special) => {
                self.totals.skipped += 1;
                self.header(&Entry::Special { name: text(name) }).map_err(failed)
            }
            Ok(Child::Opened(opened)) => {
                if self.opened(opened, path, name, depth)? {
                    return Ok(());
                }
                self.changed(path, name).map_err(failed)
            }
            // It is gone, or has become or ceased to be a link.
            Err(Errno::NOENT | Errno::LOOP | Errno::INVAL) => {
                self.changed(path, name).map_err(failed)
            }
            Err(error) => Err(failed(error.into())),
        }
    }

    /// Returns the size that the copy has.
    fn file(&mut self, mut file: File, metadata: &Metadata, name: &OsStr) -> io::Result<u64> {
        let (name, mode, modified) = (text(name), metadata.mode() & 0o7777, metadata.mtime());
        let has_holes = metadata.blocks() * 512 + 4096 < metadata.len();
        let is_long = metadata.len() >= PIECE as u64;
        if is_long || has_holes {
            self.header(&Entry::Pieces { name, mode, modified })?;
            let size = self.pieces(&file, metadata.len(), has_holes)?;
            return self.header(&Entry::Size { size }).map(|()| size);
        }
        if is_long {
            self.header(&Entry::File { name, mode, size: metadata.len(), modified })?;
            if io::copy(&mut file.take(metadata.len()), self.out)? != metadata.len() {
                return Err(io::Error::other("it shrank while it was copied"));
            }
            return Ok(metadata.len());
        }
        // A file of /proc says that it is empty, and only reading tells its size.
        let most = if metadata.len() == 0 { MAX_UNSIZED + 1 } else { metadata.len() };
        self.buffer.clear();
        let size = Read::by_ref(&mut file).take(most).read_to_end(&mut self.buffer)? as u64;
        if size > MAX_UNSIZED {
            return Err(io::Error::other("it has no size and is long; stream it to - instead"));
        }
        self.header(&Entry::File { name, mode, size, modified })?;
        self.out.write_all(&self.buffer).map(|()| size)
    }

    /// Sends the data of the first `size` bytes. Returns how many there turned out to be.
    fn pieces(&mut self, mut file: &File, size: u64, has_holes: bool) -> io::Result<u64> {
        self.buffer.resize(PIECE, 0);
        let mut offset = 0;
        while offset < size {
            let mut end = size;
            if has_holes {
                match rustix::fs::seek(file, SeekFrom::Data(offset)) {
                    Err(Errno::NXIO) => return Ok(size.min(file.seek(io::SeekFrom::End(0))?)),
                    data => offset = data?.min(size),
                }
                end = rustix::fs::seek(file, SeekFrom::Hole(offset))
                    .map_or(size, |hole| hole.min(size));
            }
            let wanted = end.saturating_sub(offset).min(PIECE as u64) as usize;
            let length = file.read_at(&mut self.buffer[..wanted], offset)?;
            if length == 0 {
                break;
            }
            self.header(&Entry::Piece { offset, length: length as u64 })?;
            self.out.write_all(&self.buffer[..length])?;
            offset += length as u64;
        }
        Ok(offset)
    }

    fn changed(&mut self, path: &Path, name: &OsStr) -> io::Result<()> {
        self.totals.changed.add(path.display());
        self.header(&Entry::Changed { name: text(name) })
    }

    fn header(&mut self, entry: &Entry) -> io::Result<()> {
        serde_json::to_writer(&mut *self.out, entry)?;
        self.out.write_all(b"\n")
    }
}

enum Child {
    Opened(File),
    Link(CString),
    Special,
}

fn look_at(dir: &File, name: &OsStr) -> Result<Child, Errno> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let stat = rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(match FileType::from_raw_mode(stat.st_mode) {
        FileType::Symlink => Child::Link(rustix::fs::readlinkat(dir, name, Vec::new())?),
        FileType::RegularFile | FileType::Directory => {
            Child::Opened(rustix::fs::openat(dir, name, flags, Mode::empty())?.into())
        }
        _ => Child::Special,
    })
}

/// All at once, so that each level of the tree holds one descriptor and not two.
fn children(dir: &File) -> Result<Vec<CString>, Errno> {
    let mut names = Vec::new();
    // Not `read_from`, which opens the directory anew and fails if it has been deleted.
    for entry in Dir::new(rustix::io::fcntl_dupfd_cloexec(dir, 0)?)? {
        let name = entry?.file_name().to_owned();
        if ![c".", c".."].contains(&&*name) {
            names.push(name);
        }
    }
    Ok(names)
}
