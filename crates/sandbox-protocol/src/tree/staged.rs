//! Replacing a file in one step.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, fchown};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};

/// A new file that does not have its name yet. Dropped uncommitted, it leaves the old file as it was.
pub struct Staged<'a> {
    folder: BorrowedFd<'a>,
    /// `None` while it has no name at all. Such a file goes with its process, however that ends.
    temporary: Option<String>,
    pub file: File,
}

pub(super) fn temporary_name() -> String {
    format!(".sandbox-{:016x}.part", RandomState::new().hash_one(std::process::id()))
}

const OWNER_ONLY: Mode = Mode::RUSR.union(Mode::WUSR);

impl<'a> Staged<'a> {
    pub fn create(folder: BorrowedFd<'a>) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(file) = rustix::fs::openat(
            folder,
            ".",
            OFlags::RDWR | OFlags::TMPFILE | OFlags::CLOEXEC,
            OWNER_ONLY,
        ) && std::path::Path::new(&handle_path(&file)).exists()
        {
            return Ok(Self { folder, temporary: None, file: file.into() });
        }
        let temporary = temporary_name();
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(folder, &temporary, flags, OWNER_ONLY)?.into();
        Ok(Self { folder, temporary: Some(temporary), file })
    }

    /// Gives the file its name. It takes the owner of the file that it replaces, where that is allowed.
    pub fn commit(mut self, name: &OsStr, mode: u32) -> io::Result<()> {
        // A link cannot replace a file, so it gets a temporary name first.
        if self.temporary.is_none() {
            let (handle, temporary) = (handle_path(&self.file), temporary_name());
            rustix::fs::linkat(CWD, handle, self.folder, &temporary, AtFlags::SYMLINK_FOLLOW)?;
            self.temporary = Some(temporary);
        }
        if let Ok(old) = rustix::fs::statat(self.folder, name, AtFlags::SYMLINK_NOFOLLOW)
            && FileType::from_raw_mode(old.st_mode).is_file()
        {
            let new = self.file.metadata()?;
            if (new.uid(), new.gid()) != (old.st_uid, old.st_gid) {
                let _ = fchown(&self.file, Some(old.st_uid), Some(old.st_gid));
            }
        }
        rustix::fs::fchmod(&self.file, Mode::from_raw_mode(mode as _))?;
        match rustix::fs::renameat(
            self.folder,
            self.temporary.as_deref().unwrap_or_default(),
            self.folder,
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
                    File::from(rustix::fs::openat(self.folder, name, flags, Mode::empty())?);
                self.file.rewind()?;
                io::copy(&mut self.file, &mut mounted).map(drop)
            }
            renamed => Ok(renamed.map(|()| self.temporary = None)?),
        }
    }
}

fn handle_path(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

impl Drop for Staged<'_> {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = rustix::fs::unlinkat(self.folder, temporary, AtFlags::empty());
        }
    }
}
