//! Listing a tree with several threads, to find what has changed without reading any file.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use rustix::fs::FileType;
use sandbox_protocol::copies::{ScannedDir, ScannedEntry, ScannedKind};

use crate::directory::{Directory, mode_of, type_of, unless_absent};
use crate::fingerprint;

const MAX_THREADS: usize = 8;

/// Gives `visit` each directory beneath `top`, one at a time. To prune one, it changes that entry's kind or removes it.
///
/// It opens no file, and enters no link and no `.git`. `top` has no link in it.
pub fn scan<E: Send>(
    top: &Path,
    visit: impl FnMut(&mut ScannedDir) -> Result<(), E> + Send,
) -> io::Result<Result<(), E>> {
    let scanner = Scanner {
        top: Directory::open(top)?,
        path: top,
        started: fingerprint::now(),
        queue: Mutex::new(Queue { waiting: vec![Vec::new()], active: 0, result: Ok(()), visit }),
        has_work: Condvar::new(),
    };
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        for _ in 1..threads {
            // At the pid limit, this thread does it all.
            let _ = thread::Builder::new().spawn_scoped(scope, || scanner.work());
        }
        scanner.work();
    });
    Ok(scanner.queue.into_inner().unwrap_or_else(PoisonError::into_inner).result)
}

/// The path of the entry `name` in the scanned directory `dir`.
pub fn scanned_path(dir: &[u8], name: &[u8]) -> Vec<u8> {
    if dir.is_empty() { name.into() } else { [dir, b"/", name].concat() }
}

struct Scanner<'a, V, E> {
    top: Directory,
    path: &'a Path,
    started: i128,
    queue: Mutex<Queue<V, E>>,
    has_work: Condvar,
}

struct Queue<V, E> {
    waiting: Vec<Vec<u8>>,
    /// How many directories are being read.
    active: usize,
    result: Result<(), E>,
    visit: V,
}

impl<V: FnMut(&mut ScannedDir) -> Result<(), E>, E> Scanner<'_, V, E> {
    fn work(&self) {
        let lock = || self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let mut queue = lock();
        while queue.result.is_ok() {
            let Some(path) = queue.waiting.pop() else {
                if queue.active == 0 {
                    break;
                }
                queue = self.has_work.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            queue.active += 1;
            drop(queue);
            let mut dir = ScannedDir { path, ..ScannedDir::default() };
            match unless_absent(self.read(&dir.path)) {
                Ok(entries) => dir.entries = entries.unwrap_or_default(),
                Err(error) => dir.error = Some(error.to_string()),
            }
            queue = lock();
            queue.active -= 1;
            if queue.result.is_ok() {
                queue.result = (queue.visit)(&mut dir);
            }
            for entry in dir.entries.iter().filter(|entry| entry.kind == ScannedKind::Directory) {
                queue.waiting.push(scanned_path(&dir.path, &entry.name));
                self.has_work.notify_one();
            }
        }
        self.has_work.notify_all();
    }

    fn read(&self, path: &[u8]) -> io::Result<Vec<ScannedEntry>> {
        let path = OsStr::from_bytes(if path.is_empty() { b"." } else { path });
        let dir = self.top.dir(path)?;
        let listed = dir.read_entries()?;
        let mut entries = Vec::with_capacity(listed.len());
        for name in listed.into_iter().map(|entry| entry.name) {
            let Some(stat) = dir.stat(&name)? else { continue };
            let kind = match type_of(&stat) {
                _ if name == ".git" => ScannedKind::Git,
                FileType::RegularFile => ScannedKind::File,
                FileType::Symlink => ScannedKind::Link,
                FileType::Directory => ScannedKind::Directory,
                _ => ScannedKind::Special,
            };
            let fingerprint = if kind == ScannedKind::Git {
                let git_dir: PathBuf = [self.path.as_os_str(), path, &name].iter().collect();
                fingerprint::of_git_dir(&git_dir)
            } else {
                fingerprint::of_file(&stat)
            };
            entries.push(ScannedEntry {
                name: name.into_vec(),
                kind,
                mode: mode_of(&stat),
                size: stat.st_size as u64,
                inode: stat.st_ino,
                fingerprint,
                is_settled: fingerprint::is_settled(&stat, self.started),
            });
        }
        Ok(entries)
    }
}
