//! An open directory of the host's. Each step is one name, and follows no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

/// Of a file of rules or pointers.
const MAX_TEXT: u64 = 4 << 20;

pub struct Directory(OwnedFd);

pub fn type_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn mode_of(stat: &Stat) -> u32 {
    #[allow(clippy::useless_conversion, reason = "it is narrower on macOS")]
    u32::from(stat.st_mode & 0o7777)
}

impl Directory {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self(sandbox_fs::open_dir(path, false)?).dir(".".as_ref())
    }

    pub fn dir(&self, name: &OsStr) -> io::Result<Self> {
        self.entry(name, OFlags::DIRECTORY).map(Self)
    }

    pub fn file(&self, name: &OsStr) -> io::Result<File> {
        let file = File::from(self.entry(name, OFlags::NONBLOCK)?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("not a regular file"))
        }
    }

    fn entry(&self, name: &OsStr, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(self, name, flags, Mode::empty())?)
    }

    pub fn stat(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        match rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            stat => Ok(Some(stat?)),
        }
    }

    pub fn link(&self, name: &OsStr) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self, name, Vec::new())?.into_bytes())
    }

    /// In order.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(self)? {
            names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
        }
        names.retain(|name| name != "." && name != "..");
        names.sort();
        Ok(names)
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The content of a small regular file, if one is there and no link is on the way.
pub fn text_at(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let file = match sandbox_fs::open_without_links(path) {
        Err(error) if is_absence(&error) => return Ok(None),
        opened => File::from(opened?),
    };
    let mut bytes = Vec::new();
    if file.metadata()?.is_file() {
        file.take(MAX_TEXT).read_to_end(&mut bytes)?;
        return Ok(Some(bytes));
    }
    Ok(None)
}

pub fn is_absence(error: &io::Error) -> bool {
    let absent = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::NAMETOOLONG];
    Errno::from_io_error(error).is_some_and(|errno| absent.contains(&errno))
}
