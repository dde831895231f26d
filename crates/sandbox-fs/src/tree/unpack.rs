//! Writes a tree stream to disk. Every step is relative to an open directory and follows no link, so
//! nothing in the stream, and no link already in the destination, leads outside it.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use sandbox_protocol::{Failure, FailureKind};

use super::links::leads_out;
use super::{Entry, MAX_DEPTH, Totals};
use crate::atomic::{AtomicFile, replace_link};
use crate::directory::Directory;

const MAX_HEADER: u64 = 64 << 10;
/// Set-id bits from the other side would be a way to run as whoever unpacked.
const KEPT_MODE_BITS: u32 = 0o1777;

/// Says, given the copy's top directory, whether to make the links that lead out of it.
type OnOutwardLink<'a> = &'a dyn Fn(&Path) -> Result<bool, Failure>;

/// Says, given a path and whether it is to be a directory, whether to write it.
type Admits<'a> = &'a dyn Fn(&Path, bool) -> Result<bool, Failure>;

/// How far the reader of a stream trusts its sender, and the way to the destination.
#[derive(Default)]
pub struct Unpacking<'a> {
    /// The name that the tree's root must have: a sender may not choose what it replaces.
    pub expected: Option<&'a OsStr>,
    /// The destination is absolute and had no link in it, so one that is there now is an error.
    pub resolved: bool,
    /// Asked before the first such link is made. With `None`, all are made.
    pub on_outward_link: Option<OnOutwardLink<'a>>,
    /// Asked before each entry is written. With `None`, all are.
    pub admits: Option<Admits<'a>>,
}

/// Unpacks as `cp -r` would: into `destination` if that is a directory or ends in `/`, else as it.
pub fn unpack(
    input: &mut impl BufRead,
    destination: &Path,
    options: &Unpacking<'_>,
) -> Result<Totals, Failure> {
    let failed = |error| Failure::io(destination.display(), error);
    let root = read_entry(input).map_err(failed)?;
    let (Entry::File { name, .. } | Entry::Pieces { name, .. } | Entry::Directory { name, .. }) =
        &root
    else {
        return Err(failed(malformed("a root that is no file or directory")));
    };
    let sent = OsStr::from_bytes(&name.0);
    if options.expected.is_some_and(|expected| expected != sent) {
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
        _ => (destination, sent),
    };
    let dir = if options.resolved {
        Directory::create_all(parent)
    } else {
        fs::create_dir_all(parent).and_then(|()| Directory::locate_trusted(parent))
    };
    let dir = dir.map_err(failed)?;
    let top = parent.join(name);
    let mut unpacker = Unpacker {
        input,
        options,
        top: &top,
        is_draft: name == "." && matches!(root, Entry::Directory { is_draft: true, .. }),
        makes_outward_links: None,
        totals: Totals::default(),
    };
    if name == "." && matches!(root, Entry::Directory { .. }) {
        unpacker.children(&dir, parent, 0)?;
    } else {
        unpacker.entry(&root, &dir, parent, name, 0)?;
    }
    // A root that shrank while it was read is followed by an entry that says so.
    if !unpacker.input.fill_buf().map_err(failed)?.is_empty() {
        unpacker.totals.changed.add(top.display());
    }
    Ok(unpacker.totals)
}

struct Unpacker<'a, R> {
    input: &'a mut R,
    options: &'a Unpacking<'a>,
    top: &'a Path,
    is_draft: bool,
    makes_outward_links: Option<bool>,
    totals: Totals,
}

impl<R: BufRead> Unpacker<'_, R> {
    fn children(&mut self, dir: &Directory, path: &Path, depth: usize) -> Result<(), Failure> {
        let failed = |error| Failure::io(path.display(), error);
        loop {
            let entry = read_entry(self.input).map_err(failed)?;
            let name = match &entry {
                Entry::End => return Ok(()),
                Entry::Piece { .. } | Entry::Size { .. } => {
                    return Err(failed(malformed("a piece of no file")));
                }
                Entry::File { name, .. }
                | Entry::Pieces { name, .. }
                | Entry::Link { name, .. }
                | Entry::Directory { name, .. }
                | Entry::Changed { name }
                | Entry::Special { name } => OsStr::from_bytes(&name.0),
            };
            self.entry(&entry, dir, path, name, depth + 1).map_err(|failure| {
                match failure.kind {
                    // That kind would promise that nothing has been written.
                    FailureKind::InvalidInput => {
                        Failure { kind: FailureKind::Incomplete, ..failure }
                    }
                    _ => failure,
                }
            })?;
        }
    }

    fn entry(
        &mut self,
        entry: &Entry,
        dir: &Directory,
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
        let is_dir = matches!(entry, Entry::Directory { .. });
        if let Some(admits) = self.options.admits
            && !admits(&path, is_dir)?
        {
            return self.skip(entry).map_err(failed);
        }
        match entry {
            Entry::File { mode, size, modified, .. } => {
                self.file(dir, name, *mode, Some(*size), *modified).map_err(failed)?;
            }
            Entry::Pieces { mode, modified, .. } => {
                self.file(dir, name, *mode, None, *modified).map_err(failed)?;
            }
            Entry::Link { target, .. } => {
                let target = Path::new(OsStr::from_bytes(&target.0));
                if !leads_out(target, depth - 1) || self.makes_outward_link(&path, target)? {
                    replace_link(dir, name, target.as_os_str()).map_err(failed)?;
                }
            }
            Entry::Directory { mode, .. } => self.dir(dir, &path, name, *mode, depth)?,
            Entry::Changed { .. } => self.totals.changed.add(path.display()),
            _ => self.totals.skipped += 1,
        }
        Ok(())
    }

    /// Reads past all that belongs to `entry`.
    fn skip(&mut self, entry: &Entry) -> io::Result<()> {
        let (mut open, mut next) = (0_usize, None);
        loop {
            match next.as_ref().unwrap_or(entry) {
                Entry::Directory { .. } | Entry::Pieces { .. } => open += 1,
                Entry::End | Entry::Size { .. } => open = open.saturating_sub(1),
                Entry::File { size: length, .. } | Entry::Piece { length, .. } => {
                    self.content(&mut io::sink(), *length)?
                }
                Entry::Link { .. } | Entry::Special { .. } | Entry::Changed { .. } => {}
            }
            if open == 0 {
                return Ok(());
            }
            next = Some(read_entry(self.input)?);
        }
    }

    fn makes_outward_link(&mut self, path: &Path, target: &Path) -> Result<bool, Failure> {
        self.totals.outward_links.add(format_args!("{} -> {}", path.display(), target.display()));
        let makes = match (self.makes_outward_links, self.options.on_outward_link) {
            (Some(makes), _) => makes,
            (None, Some(ask)) => ask(self.top)?,
            (None, None) => true,
        };
        self.makes_outward_links = Some(makes);
        Ok(makes)
    }

    fn dir(
        &mut self,
        parent: &Directory,
        path: &Path,
        name: &OsStr,
        mode: u32,
        depth: usize,
    ) -> Result<(), Failure> {
        let failed = |error: Errno| Failure::io(path.display(), error);
        let created = match rustix::fs::mkdirat(parent, name, Mode::RWXU) {
            Err(Errno::EXIST) => false,
            result => result.map(|()| true).map_err(failed)?,
        };
        let inner = match parent.open_entry(name, OFlags::DIRECTORY) {
            Err(Errno::LOOP | Errno::NOTDIR) => {
                let message =
                    format!("{}: a file or link is where this directory would go", path.display());
                return Err(Failure::new(FailureKind::InvalidInput, message));
            }
            opened => Directory::from(opened.map_err(failed)?),
        };
        let filled = self.children(&inner, path, depth);
        if created {
            let mode = Mode::from_raw_mode((mode & KEPT_MODE_BITS) as _);
            rustix::fs::fchmod(&inner, mode).map_err(failed)?;
        }
        filled
    }

    /// Writes a file, which comes in pieces if it has no `size`.
    fn file(
        &mut self,
        dir: &Directory,
        name: &OsStr,
        mode: u32,
        size: Option<u64>,
        modified: i64,
    ) -> io::Result<()> {
        let mode = mode & KEPT_MODE_BITS;
        // Whatever keeps it from being made so, the usual way deals with it or names it.
        if let Some(Ok(mut file)) = self.is_draft.then(|| dir.create(name, 0o600)) {
            self.fill(&mut file, size, modified)?;
            return file.set_permissions(fs::Permissions::from_mode(mode));
        }
        let mut new = AtomicFile::create(dir)?;
        self.fill(&mut new.file, size, modified)?;
        new.overwrite(name, mode)
    }

    fn fill(&mut self, file: &mut fs::File, size: Option<u64>, modified: i64) -> io::Result<()> {
        let size = match size {
            Some(size) => self.content(file, size).map(|()| size)?,
            None => self.pieces(file)?,
        };
        if let Some(time) = u64::try_from(modified)
            .ok()
            .and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)))
        {
            // Some file systems keep no times, and the copy is whole without them.
            let _ = file.set_modified(time);
        }
        self.totals.bytes = self.totals.bytes.saturating_add(size);
        Ok(())
    }

    fn pieces(&mut self, file: &mut fs::File) -> io::Result<u64> {
        loop {
            match read_entry(self.input)? {
                Entry::Piece { offset, length } => {
                    file.seek(SeekFrom::Start(offset))?;
                    self.content(file, length)?;
                }
                Entry::Size { size } => return file.set_len(size).map(|()| size),
                _ => return Err(malformed("a file with no end")),
            }
        }
    }

    fn content(&mut self, file: &mut impl io::Write, length: u64) -> io::Result<()> {
        if io::copy(&mut self.input.take(length), file)? == length {
            Ok(())
        } else {
            Err(cut_short())
        }
    }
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
