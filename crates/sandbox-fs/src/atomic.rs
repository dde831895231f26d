//! Replacing a file in one step, by writing it under a temporary name and renaming it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Seek, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags, linkat, renameat, symlinkat, unlinkat};
use rustix::io::Errno;

use crate::directory::{Directory, type_of};
use crate::lock::{FileLock, LockMode};
use crate::sync::sync_open_directory;

/// For a forked child to reach its `exec`.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

/// What a power cut may do to a file that was replaced.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Durability {
    /// Nothing is synced, so it may leave the file empty or damaged.
    Unsynced,
    /// It leaves the old content or the new. The caller may sync the directory later, once for many files.
    ContentSynced,
    /// It leaves the old content or the new, and only the new once the call has returned.
    Synced,
}

/// A new file under a temporary name. Dropped uncommitted, it is deleted and leaves the old file as it was.
pub struct AtomicFile<'a> {
    name: TemporaryName<'a>,
    pub file: File,
}

impl<'a> AtomicFile<'a> {
    /// Makes a file of mode 0600 under a random name, so that any number of writers may be at work.
    pub fn create(dir: &'a Directory) -> io::Result<Self> {
        Self::open(dir, random_name(), 0o600)
    }

    /// Makes a file of `mode`, less the umask, in the place of whatever a crash has left at the name `temporary`.
    ///
    /// Only one writer at a time may use that name.
    pub fn create_as(dir: &'a Directory, temporary: &OsStr, mode: u32) -> io::Result<Self> {
        // If something stays in the way, making the file says so.
        let _ = unlinkat(dir, temporary, AtFlags::empty());
        Self::open(dir, temporary.into(), mode)
    }

    fn open(dir: &'a Directory, name: OsString, mode: u32) -> io::Result<Self> {
        let file = dir.create(&name, mode)?;
        Ok(Self { name: TemporaryName { dir, name, is_renamed: false }, file })
    }

    /// Sets exactly this mode, whatever the umask.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        Ok(rustix::fs::fchmod(&self.file, Mode::from_raw_mode(mode as _))?)
    }

    /// Gives the file its name, in the place of whatever has it.
    pub fn commit(self, name: &OsStr, durability: Durability) -> io::Result<()> {
        let dir = self.name.dir;
        self.commit_into(dir, name, durability)
    }

    /// As [`commit`](Self::commit), but moves the file to another directory of the same file system.
    pub fn commit_into(
        self,
        dir: &Directory,
        name: &OsStr,
        durability: Durability,
    ) -> io::Result<()> {
        self.publish(dir, durability, |temporary| temporary.rename(dir, name))
    }

    /// Gives the file its name, or fails with `AlreadyExists` if that is taken.
    pub fn commit_new(self, name: &OsStr, durability: Durability) -> io::Result<()> {
        let dir = self.name.dir;
        self.publish(dir, durability, |new| linkat(dir, &new.name, dir, name, AtFlags::empty()))
    }

    fn publish(
        mut self,
        dir: &Directory,
        durability: Durability,
        give_name: impl FnOnce(&mut TemporaryName<'_>) -> Result<(), Errno>,
    ) -> io::Result<()> {
        if durability != Durability::Unsynced {
            self.file.sync_all()?;
        }
        give_name(&mut self.name)?;
        if durability == Durability::Synced {
            sync_open_directory(dir.dir(".".as_ref())?)?;
        }
        Ok(())
    }

    /// Commits over a user's file, with `mode` and, where that is allowed, the old file's owner. Nothing is synced.
    ///
    /// A file that is itself a mount cannot be replaced, so it is rewritten, now that all its content is here.
    pub fn overwrite(mut self, name: &OsStr, mode: u32) -> io::Result<()> {
        let dir = self.name.dir;
        if let Ok(Some(old)) = dir.stat(name)
            && type_of(&old).is_file()
        {
            let new = self.file.metadata()?;
            if (new.uid(), new.gid()) != (old.st_uid, old.st_gid) {
                // Only root may give a file away.
                let _ = fchown(&self.file, Some(old.st_uid), Some(old.st_gid));
            }
        }
        self.set_mode(mode)?;
        match self.name.rename(dir, name) {
            Err(Errno::BUSY) => {
                let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NONBLOCK;
                let mut mounted = File::from(dir.open_entry(name, flags)?);
                self.file.rewind()?;
                io::copy(&mut self.file, &mut mounted).map(drop)
            }
            renamed => Ok(renamed?),
        }
    }
}

/// An entry that is deleted on drop, unless it has been renamed.
struct TemporaryName<'a> {
    dir: &'a Directory,
    name: OsString,
    is_renamed: bool,
}

impl TemporaryName<'_> {
    fn rename(&mut self, dir: &Directory, name: &OsStr) -> Result<(), Errno> {
        renameat(self.dir, &self.name, dir, name).map(|()| self.is_renamed = true)
    }
}

impl Drop for TemporaryName<'_> {
    fn drop(&mut self) {
        if !self.is_renamed {
            // The error that led here is the one to report.
            let _ = unlinkat(self.dir, &self.name, AtFlags::empty());
        }
    }
}

fn random_name() -> OsString {
    format!(".sandbox-{:016x}.part", RandomState::new().hash_one(std::process::id())).into()
}

/// Replaces a small file of our own at a trusted `path`, by way of that path with the extension `part`.
///
/// There may be one writer at a time. A full disk has no room for a second copy, so the file is then rewritten in place.
pub fn write_atomic(path: &Path, content: &[u8], durability: Durability) -> io::Result<()> {
    let (dir, name) = split(path)?;
    let write = || {
        let temporary = Path::new(name).with_extension("part");
        let mut new = AtomicFile::create_as(&dir, temporary.as_os_str(), 0o666)?;
        new.file.write_all(content)?;
        new.commit(name, durability)
    };
    let Err(error) = write() else { return Ok(()) };
    let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
    // A write that needs a new block could fail half way, and leave neither the old content nor the new.
    let fits = |old: fs::Metadata| old.is_file() && content.len() as u64 <= old.blocks() * 512;
    if !is_full || !fs::symlink_metadata(path).is_ok_and(fits) {
        return Err(error);
    }
    let mut file = File::from(dir.open_entry(name, OFlags::WRONLY)?);
    file.write_all(content)?;
    file.set_len(content.len() as u64)?;
    if durability == Durability::Unsynced { Ok(()) } else { file.sync_data() }
}

/// Deletes a file that [`write_atomic`] wrote, and what a write that was cut off left beside it.
pub fn remove_written(path: &Path) -> io::Result<()> {
    // There seldom is one, and nothing reads it.
    let _ = fs::remove_file(path.with_extension("part"));
    fs::remove_file(path)
}

/// Writes a program of mode 0755 at a trusted `path`, and returns once it can be run. Nothing is synced.
///
/// A file that any process has open for writing cannot be run (`ETXTBSY`), and a child that another thread forks meanwhile
/// has our descriptor until its own `exec`. It has our lock for just as long, so this waits for the lock.
pub fn write_program(path: &Path, content: &[u8]) -> io::Result<()> {
    let (dir, name) = split(path)?;
    let mut new = AtomicFile::create(&dir)?;
    new.file.write_all(content)?;
    new.set_mode(0o755)?;
    new.file.try_lock()?;
    new.commit(name, Durability::Unsynced)?;
    FileLock::acquire(path, LockMode::Shared, CLOSE_TIMEOUT).map(drop)
}

/// Makes `name` a symbolic link to `target` in one step, in the place of any file or link. Nothing is synced.
pub fn replace_link(dir: &Directory, name: &OsStr, target: &OsStr) -> io::Result<()> {
    let temporary = random_name();
    symlinkat(target, dir, &temporary)?;
    Ok(TemporaryName { dir, name: temporary, is_renamed: false }.rename(dir, name)?)
}

fn split(path: &Path) -> io::Result<(Directory, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    Ok((Directory::locate_trusted(parent)?, name))
}
