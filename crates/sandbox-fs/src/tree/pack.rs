//! Reads a file or directory into a tree stream. Every step is relative to an open directory and follows no
//! link, so whoever rearranges the tree meanwhile cannot bring in what is outside it.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{FileType, SeekFrom};
use rustix::io::Errno;
use sandbox_protocol::{Failure, FailureKind, Text, root_name};

use super::{Entry, MAX_DEPTH, Totals, text};
use crate::directory::{Directory, open_without_links, type_of};
use crate::walk::{Step, Walk};

/// The most data in one piece. A shorter file is read whole before its size is sent.
const MAX_PIECE: usize = 256 << 10;
/// The limit on a file that claims to be empty, as those of /proc do.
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
    let failed = |error| Failure::io(source.display(), error);
    let root = File::from(opened);
    let metadata = root.metadata().map_err(failed)?;
    if metadata.is_dir() {
        let walk = Walk::new(OwnedFd::from(root).into()).map_err(failed)?;
        packer.begin_dir(root_name(source), &metadata).map_err(failed)?;
        packer.descendants(walk, source)?;
        Entry::End.write_to(packer.out).map_err(failed)?;
    } else if metadata.is_file() {
        packer.file(root, &metadata, source, root_name(source)).map_err(failed)?;
    } else {
        let message = format!("{}: not a file or directory", source.display());
        return Err(Failure::new(FailureKind::InvalidInput, message));
    }
    packer.out.flush().map_err(failed)?;
    Ok(packer.totals)
}

struct Packer<'a, W> {
    out: &'a mut W,
    totals: Totals,
    buffer: Vec<u8>,
}

impl<W: Write> Packer<'_, W> {
    /// Sends all that is beneath the directory `source`.
    fn descendants(&mut self, mut walk: Walk, source: &Path) -> Result<(), Failure> {
        while let Some(step) = walk.step().map_err(|error| Failure::io(source.display(), error))? {
            let path = source.join(walk.path());
            let failed = |error| Failure::io(path.display(), error);
            let Step::Entry(entry) = step else {
                Entry::End.write_to(self.out).map_err(failed)?;
                continue;
            };
            let name = &entry.name;
            let sent = match open_child(walk.dir(), name).map_err(failed)? {
                Child::Directory(..) if walk.depth() + 1 >= MAX_DEPTH => {
                    let message =
                        format!("{}: directories nest more than {MAX_DEPTH} deep", path.display());
                    return Err(Failure::new(FailureKind::LimitExceeded, message));
                }
                Child::Directory(dir, metadata) => {
                    walk.enter_opened(&entry, dir).and_then(|()| self.begin_dir(name, &metadata))
                }
                Child::File(file, metadata) => self.file(file, &metadata, &path, name),
                Child::Link(target) => {
                    Entry::Link { name: text(name), target: Text(target) }.write_to(self.out)
                }
                Child::Special => {
                    self.totals.skipped += 1;
                    Entry::Special { name: text(name) }.write_to(self.out)
                }
                Child::Changed => self.changed(&path, name),
            };
            sent.map_err(failed)?;
        }
        Ok(())
    }

    fn begin_dir(&mut self, name: &OsStr, metadata: &Metadata) -> io::Result<()> {
        Entry::Directory { name: text(name), mode: metadata.mode() & 0o7777, is_draft: false }
            .write_to(self.out)
    }

    fn file(
        &mut self,
        file: File,
        metadata: &Metadata,
        path: &Path,
        name: &OsStr,
    ) -> io::Result<()> {
        let size = self.content(file, metadata, name)?;
        self.totals.bytes += size;
        // A file of /sys says that it is longer than it is, and takes no room.
        if size < metadata.len() && metadata.blocks() > 0 {
            self.changed(path, name)?;
        }
        Ok(())
    }

    /// Sends a file's entry and its data. Returns the size that the copy has.
    fn content(&mut self, mut file: File, metadata: &Metadata, name: &OsStr) -> io::Result<u64> {
        let (name, mode, modified) = (text(name), metadata.mode() & 0o7777, metadata.mtime());
        let has_holes = metadata.blocks() * 512 + 4096 < metadata.len();
        if metadata.len() >= MAX_PIECE as u64 || has_holes {
            Entry::Pieces { name, mode, modified }.write_to(self.out)?;
            let size = self.pieces(&file, metadata.len(), has_holes)?;
            return Entry::Size { size }.write_to(self.out).map(|()| size);
        }
        // A file of /proc says that it is empty, and only reading tells its size.
        let limit = if metadata.len() == 0 { MAX_UNSIZED + 1 } else { metadata.len() };
        self.buffer.clear();
        let size = Read::by_ref(&mut file).take(limit).read_to_end(&mut self.buffer)? as u64;
        if size > MAX_UNSIZED {
            return Err(io::Error::other("it has no size and is long; stream it to - instead"));
        }
        Entry::File { name, mode, size, modified }.write_to(self.out)?;
        self.out.write_all(&self.buffer).map(|()| size)
    }

    /// Sends the data of the first `size` bytes. Returns how many there turned out to be.
    fn pieces(&mut self, mut file: &File, size: u64, has_holes: bool) -> io::Result<u64> {
        self.buffer.resize(MAX_PIECE, 0);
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
            let wanted = end.saturating_sub(offset).min(MAX_PIECE as u64) as usize;
            let length = file.read_at(&mut self.buffer[..wanted], offset)?;
            if length == 0 {
                break;
            }
            Entry::Piece { offset, length: length as u64 }.write_to(self.out)?;
            self.out.write_all(&self.buffer[..length])?;
            offset += length as u64;
        }
        Ok(offset)
    }

    /// Reports an entry that vanished or shrank.
    fn changed(&mut self, path: &Path, name: &OsStr) -> io::Result<()> {
        self.totals.changed.add(path.display());
        Entry::Changed { name: text(name) }.write_to(self.out)
    }
}

/// An entry of a directory, as it is when the walk reaches it.
enum Child {
    Directory(Directory, Metadata),
    File(File, Metadata),
    Link(Vec<u8>),
    Special,
    /// It is gone, or has just become something else.
    Changed,
}

fn open_child(dir: &Directory, name: &OsStr) -> io::Result<Child> {
    let open = || match dir.stat(name)?.as_ref().map(type_of) {
        None => Ok(Child::Changed),
        Some(FileType::Symlink) => dir.link(name).map(Child::Link),
        Some(FileType::RegularFile | FileType::Directory) => {
            let opened = dir.open_any(name)?;
            Ok(match opened.metadata()? {
                now if now.is_dir() => Child::Directory(OwnedFd::from(opened).into(), now),
                now if now.is_file() => Child::File(opened, now),
                _ => Child::Changed,
            })
        }
        Some(_) => Ok(Child::Special),
    };
    open().or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::LOOP | Errno::INVAL) => Ok(Child::Changed),
        _ => Err(error),
    })
}
