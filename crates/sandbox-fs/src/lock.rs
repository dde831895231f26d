//! An advisory lock on a file or directory, among processes and among threads.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::directory::unless_absent;
use crate::lock_wait::LockWait;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// A `flock` that is held until this is dropped.
///
/// The last holder may delete the file after the next has opened it. So a lock that is taken by path counts
/// only if the path still leads to the locked file.
#[derive(Debug)]
pub struct FileLock {
    file: File,
    delete_on_drop: Option<PathBuf>,
}

impl FileLock {
    /// Locks an existing file or directory. `None` if someone else holds it, or has just deleted it.
    pub fn try_acquire(path: &Path, mode: LockMode) -> io::Result<Option<Self>> {
        Self::try_at(File::open(path)?, path, mode)
    }

    /// Makes and exclusively locks a file that exists only to be locked, and is deleted on drop. `None` if it is held.
    pub fn try_create(path: &Path) -> io::Result<Option<Self>> {
        let mut lock = Self::try_at(File::create(path)?, path, LockMode::Exclusive)?;
        if let Some(lock) = &mut lock {
            lock.delete_on_drop = Some(path.into());
        }
        Ok(lock)
    }

    /// Blocks until it has locked an existing file or directory. It fails with `NotFound` if that is deleted meanwhile.
    ///
    /// Giving up, as [`LockWait`] decides, is an error of the kind `TimedOut` that holds a [`GaveUp`](crate::GaveUp).
    pub fn acquire(path: &Path, mode: LockMode, timeout: Duration) -> io::Result<Self> {
        wait_for(timeout, || fs::metadata(path), || Self::try_acquire(path, mode))
    }

    /// As [`acquire`](Self::acquire), for a file that is open already. [`is_at`] tells whether it still has its name.
    pub fn acquire_open(file: &File, mode: LockMode, timeout: Duration) -> io::Result<Self> {
        wait_for(timeout, || file.metadata(), || Self::try_acquire_open(file.try_clone()?, mode))
    }

    pub(crate) fn try_acquire_open(file: File, mode: LockMode) -> io::Result<Option<Self>> {
        let locked = match mode {
            LockMode::Shared => file.try_lock_shared(),
            LockMode::Exclusive => file.try_lock(),
        };
        match locked {
            Ok(()) => Ok(Some(Self { file, delete_on_drop: None })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn try_at(file: File, path: &Path, mode: LockMode) -> io::Result<Option<Self>> {
        let Some(lock) = Self::try_acquire_open(file, mode)? else { return Ok(None) };
        Ok(is_at(&lock.file, path)?.then_some(lock))
    }

    /// The file or directory that is locked.
    pub fn file(&self) -> &File {
        &self.file
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        if let Some(path) = &self.delete_on_drop {
            // A file that stays is used by the next holder.
            let _ = fs::remove_file(path);
        }
        // Closing is not enough: a child that another thread has forked may have a copy of the descriptor.
        // If this fails, the lock ends when the last copy is closed.
        let _ = self.file.unlock();
    }
}

/// Whether `path` still leads to the open `file`.
pub fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let open = file.metadata()?;
    Ok(unless_absent(fs::metadata(path))?.is_some_and(|named| named.ino() == open.ino()))
}

fn wait_for(
    timeout: Duration,
    metadata: impl Fn() -> io::Result<Metadata>,
    try_acquire: impl Fn() -> io::Result<Option<FileLock>>,
) -> io::Result<FileLock> {
    let started = Instant::now();
    let mut wait = LockWait::new(timeout);
    loop {
        if let Some(lock) = try_acquire()? {
            return Ok(lock);
        }
        wait.check(started.elapsed(), || suspended_holder(&metadata().ok()?))
            .map_err(|why| io::Error::new(io::ErrorKind::TimedOut, why))?;
        let pause = started.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

/// Finds a process that has locked this file and is stopped, by a signal or a debugger. Only Linux tells.
pub fn suspended_holder(file: &Metadata) -> Option<u32> {
    let holder = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // The device before the inode is not the one that `stat` gives on Btrfs or an overlay.
        [_, "FLOCK", _, _, pid, inode, ..] if inode.ends_with(&format!(":{}", file.ino())) => {
            pid.parse().ok()
        }
        _ => None,
    };
    let is_stopped = |pid: &u32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        matches!(after_name, [b' ', b'T' | b't', ..])
    };
    fs::read_to_string("/proc/locks").ok()?.lines().filter_map(holder).find(is_stopped)
}
