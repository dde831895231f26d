//! An open directory, for use of a tree that someone hostile may rearrange meanwhile.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, mkdirat, openat};
use rustix::io::Errno;

/// Passing through a directory needs no right to list it.
#[cfg(target_os = "linux")]
const SEARCH_ONLY: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);
#[cfg(not(target_os = "linux"))]
const SEARCH_ONLY: OFlags = OFlags::DIRECTORY;

/// An open directory. Each method takes the name of one entry, and follows no link.
pub struct Directory(Option<OwnedFd>);

/// A name in a directory, with the type that it had when it was listed.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub name: OsString,
    pub kind: FileType,
}

impl Directory {
    /// The working directory, relative to which a whole path can stand for a name.
    pub(crate) const CURRENT: Self = Self(None);

    /// Opens the absolute `path` for reading. It fails at a link anywhere on the way.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::locate(path)?.dir(".".as_ref())
    }

    /// Opens the absolute `path` only to reach what is in it, which needs no right to read it. It fails at any link.
    pub fn locate(path: &Path) -> io::Result<Self> {
        Self::descend(path, |dir, name| dir.open_entry(name, SEARCH_ONLY))
    }

    /// As [`locate`](Self::locate), but makes the directories that are missing.
    pub fn create_all(path: &Path) -> io::Result<Self> {
        Self::descend(path, |dir, name| match dir.open_entry(name, SEARCH_ONLY) {
            Err(Errno::NOENT) => match mkdirat(dir, name, Mode::from_raw_mode(0o777)) {
                Ok(()) | Err(Errno::EXIST) => dir.open_entry(name, SEARCH_ONLY),
                Err(error) => Err(error),
            },
            opened => opened,
        })
    }

    /// As [`locate`](Self::locate), for a path that is trusted: it may be relative, and its links are followed.
    pub fn locate_trusted(path: &Path) -> io::Result<Self> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        Ok(openat(CWD, path, SEARCH_ONLY | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    fn descend(
        path: &Path,
        step: impl Fn(&Self, &OsStr) -> Result<OwnedFd, Errno>,
    ) -> io::Result<Self> {
        let mut dir = Self::locate_trusted("/".as_ref())?;
        for part in path.components().filter(|part| *part != Component::RootDir) {
            dir = step(&dir, part.as_os_str())?.into();
        }
        Ok(dir)
    }

    /// Opens a subdirectory for reading.
    pub fn dir(&self, name: &OsStr) -> io::Result<Self> {
        Ok(self.open_entry(name, OFlags::DIRECTORY)?.into())
    }

    /// Opens a regular file for reading, and refuses anything else.
    pub fn file(&self, name: &OsStr) -> io::Result<File> {
        let file = self.open_any(name)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        Ok(file)
    }

    /// Opens anything but a link for reading. It does not wait for a pipe's writer.
    pub fn open_any(&self, name: &OsStr) -> io::Result<File> {
        Ok(self.open_entry(name, OFlags::NONBLOCK)?.into())
    }

    /// Makes a file of `mode`, less the umask, and fails if anything has its name.
    pub(crate) fn create(&self, name: &OsStr, mode: u32) -> io::Result<File> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(openat(self, name, flags, Mode::from_raw_mode(mode as _))?.into())
    }

    /// Opens an entry, for reading unless `flags` say otherwise.
    pub(crate) fn open_entry(&self, name: &OsStr, flags: OFlags) -> Result<OwnedFd, Errno> {
        openat(self, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
    }

    /// The metadata of an entry itself, or `None` if there is no such entry.
    pub fn stat(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        unless_absent(rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    /// The target of a symbolic link.
    pub fn link(&self, name: &OsStr) -> io::Result<Vec<u8>> {
        Ok(rustix::fs::readlinkat(self, name, Vec::new())?.into_bytes())
    }

    /// The names of the entries, sorted by their bytes.
    pub fn names(&self) -> io::Result<Vec<OsString>> {
        let entries = self.dir(".".as_ref())?.read_entries()?;
        let mut names: Vec<_> = entries.into_iter().map(|entry| entry.name).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// Lists a directory that was opened for reading and has not been listed yet. One that has been deleted is empty.
    pub(crate) fn read_entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.list(|name, kind| {
            let name = OsStr::from_bytes(name.to_bytes());
            if name != "." && name != ".." {
                entries.push(Entry { name: name.into(), kind });
            }
        })?;
        Ok(entries)
    }

    /// One call takes most directories whole, and nothing is allocated.
    #[cfg(target_os = "linux")]
    fn list(&self, mut visit: impl FnMut(&CStr, FileType)) -> io::Result<()> {
        let mut buffer = [std::mem::MaybeUninit::uninit(); 16 << 10];
        let mut entries = rustix::fs::RawDir::new(self, &mut buffer);
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) => visit(entry.file_name(), entry.file_type()),
                Err(Errno::INTR) => {}
                Err(Errno::NOENT) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    fn list(&self, mut visit: impl FnMut(&CStr, FileType)) -> io::Result<()> {
        for entry in rustix::fs::Dir::new(self.as_fd().try_clone_to_owned()?)? {
            let entry = entry?;
            visit(entry.file_name(), entry.file_type());
        }
        Ok(())
    }
}

impl From<OwnedFd> for Directory {
    fn from(dir: OwnedFd) -> Self {
        Self(Some(dir))
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().map_or(CWD, AsFd::as_fd)
    }
}

impl Entry {
    pub fn is_dir(&self) -> bool {
        self.kind == FileType::Directory
    }
}

/// Opens the absolute `path` for reading. It fails at any link, and does not wait for a pipe's writer.
pub fn open_without_links(path: &Path) -> io::Result<OwnedFd> {
    // A process's open descriptor, as `<(…)` names one, is a link that only the kernel makes.
    if path.starts_with("/proc") && path.parent().is_some_and(|parent| parent.ends_with("fd")) {
        return Ok(openat(CWD, path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    }
    let dir = Directory::locate(path.parent().unwrap_or(path))?;
    dir.open_any(path.file_name().unwrap_or(".".as_ref())).map(OwnedFd::from)
}

pub fn type_of(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// The permission bits, with the set-id and sticky bits.
pub fn mode_of(stat: &Stat) -> u32 {
    #[allow(clippy::useless_conversion, reason = "it is narrower on macOS")]
    u32::from(stat.st_mode & 0o7777)
}

/// Turns "no such file or directory" into `None`.
pub fn unless_absent<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Whether the error means that no file is at the path, or that it is behind a link.
pub fn is_absence(error: &io::Error) -> bool {
    let absent = [Errno::NOENT, Errno::NOTDIR, Errno::LOOP, Errno::NAMETOOLONG];
    Errno::from_io_error(error).is_some_and(|errno| absent.contains(&errno))
}
