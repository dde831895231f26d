//! A log of lines in bounded space: two files, of which the newer takes the older's place when it is full.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::directory::unless_absent;
use crate::lock::{FileLock, LockMode, is_at};

/// A rotation's hook may read megabytes, so one that has failed is not tried again for every line.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// A rotation takes a full file, so one attempt to open a log seldom meets even one.
const MAX_OPEN_ATTEMPTS: usize = 1000;

/// A writer of a log. Any number of processes may each have one, since each line is one write.
///
/// It keeps its file open until that is full, so it does not write to a new log at the same path.
pub struct RotatingLog {
    older: PathBuf,
    newer: PathBuf,
    max_size: u64,
    file: File,
    rotation_failed: Option<Instant>,
}

impl RotatingLog {
    /// Opens the log whose older and newer files are `names` in `dir`, which must exist. A file is full at `max_size`.
    pub fn open(dir: &Path, names: [&str; 2], max_size: u64) -> io::Result<Self> {
        let [older, newer] = names.map(|name| dir.join(name));
        let file = open_to_append(&newer)?;
        Ok(Self { older, newer, max_size, file, rotation_failed: None })
    }

    /// Adds `line` and a newline. Nothing is synced.
    pub fn append(&mut self, line: &str) -> io::Result<()> {
        self.append_with(line, || Ok(()))
    }

    /// As [`append`](Self::append), but calls `before_rotation` when the older file is about to be lost.
    ///
    /// If that fails, the files stay as they are and the line is not written.
    pub fn append_with(
        &mut self,
        line: &str,
        before_rotation: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let mut size = self.file.metadata()?.len();
        if size >= self.max_size {
            if self.rotation_failed.is_some_and(|failed| failed.elapsed() < RETRY_INTERVAL) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.rotate(before_rotation)
                .inspect_err(|_| self.rotation_failed = Some(Instant::now()))?;
            size = self.file.metadata()?.len();
        }
        // Only while the process that is rotating it is suspended can a file grow on.
        if size / 2 >= self.max_size {
            return Err(io::ErrorKind::StorageFull.into());
        }
        // A full disk may have torn the last line, which must not spoil this one.
        let mut last = *b"\n";
        self.file.read_at(&mut last, size.saturating_sub(1))?;
        let start = if last == *b"\n" { "" } else { "\n" };
        self.file.write_all([start, line, "\n"].concat().as_bytes())
    }

    /// Of the writers that find the file full, one moves it. All then open the file that has its name.
    fn rotate(&mut self, before_rotation: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        if let Some(lock) = FileLock::try_acquire_open(self.file.try_clone()?, LockMode::Exclusive)?
            && is_at(lock.file(), &self.newer)?
        {
            before_rotation()?;
            fs::rename(&self.newer, &self.older)?;
        }
        self.file = open_to_append(&self.newer)?;
        Ok(())
    }
}

fn open_to_append(path: &Path) -> io::Result<File> {
    File::options().create(true).read(true).append(true).open(path)
}

/// Opens the files of a log as they were at one moment, though a writer may rotate them. A missing one is `None`.
///
/// `names` are the older file, the newer, and any that a rotation's hook replaces.
pub fn open_log<const N: usize>(dir: &Path, names: [&str; N]) -> io::Result<[Option<File>; N]> {
    let open = |name| unless_absent(File::open(dir.join(name)));
    let inode = |file: &Option<File>| {
        file.as_ref().map(|file| file.metadata().map(|metadata| metadata.ino())).transpose()
    };
    for _ in 0..MAX_OPEN_ATTEMPTS {
        let mut files = [const { None }; N];
        for (file, name) in files.iter_mut().zip(names) {
            *file = open(name)?;
        }
        // Each rotation puts another file in the older one's place. The open one's inode is not used again.
        if inode(&open(names[0])?)? == inode(&files[0])? {
            return Ok(files);
        }
    }
    Err(io::Error::other("it is rotated faster than it can be opened"))
}

/// Reads files from [`open_log`] one after another. A torn last line does not spoil the next file's first.
pub fn read_log(files: impl IntoIterator<Item = Option<File>>) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for mut file in files.into_iter().flatten() {
        if text.last().is_some_and(|last| *last != b'\n') {
            text.push(b'\n');
        }
        file.read_to_end(&mut text)?;
    }
    Ok(text)
}
