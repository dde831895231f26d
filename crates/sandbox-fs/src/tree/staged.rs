//! Replacing a file in one step.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};

/// A new file under a temporary name. Dropped uncommitted, it leaves the old file as it was.
pub struct Staged<'a> {
    dir: BorrowedFd<'a>,
    temporary: Option<String>,
    pub file: File,
}

fn temporary_name() -> String {
    format!(".sandbox-{:016x}.part", RandomState::new().hash_one(std::process::id()))
}

impl<'a> Staged<'a> {
    pub fn create(dir: BorrowedFd<'a>) -> io::Result<Self> {
        let temporary = temporary_name();
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(dir, &temporary, flags, Mode::RUSR | Mode::WUSR)?.into();
        Ok(Self { dir, temporary: Some(temporary), file })
    }

    /// Gives the file its name. It takes the owner of the file that it replaces, where that is allowed.
    pub fn commit(mut self, name: &OsStr, mode: u32) -> io::Result<()> {
        if let Ok(old) = rustix::fs::statat(self.dir, name, AtFlags::SYMLINK_NOFOLLOW)
            && FileType::from_raw_mode(old.st_mode).is_file()
        {
            let new = self.file.metadata()?;
            if (new.uid(), new.gid()) != (old.st_uid, old.st_gid) {
                let _ = fchown(&self.file, Some(old.st_uid), Some(old.st_gid));
            }
        }
        rustix::fs::fchmod(&self.file, Mode::from_raw_mode(mode as _))?;
        match rustix::fs::renameat(
            self.dir,
            self.temporary.as_deref().unwrap_or_default(),
            self.dir,
            name,
        ) {
            // A file that is itself a mount cannot be replaced, so it is rewritten, now that all its content is here.
            Err(rustix::io::Errno::BUSY) => {
                let flags = OFlags::WRONLY
                    | OFlags::TRUNC
                    | OFlags::NOFOLLOW
                    | OFlags::NONBLOCK
                    | OFlags::CLOEXEC;
                let mut mounted =
                    File::from(rustix::fs::openat(self.dir, name, flags, Mode::empty())?);
                self.file.rewind()?;
                io::copy(&mut self.file, &mut mounted).map(drop)
            }
            renamed => Ok(renamed.map(|()| self.temporary = None)?),
        }
    }
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = rustix::fs::unlinkat(self.dir, temporary, AtFlags::empty());
        }
    }
}
