//! Files' contents and links' targets, stored end to end in a file that only grows.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::Result;
use sandbox_domain::working_copy::{Contents, FileVersion, VersionKind};
use sandbox_fs::{FileLock, LockMode, SparseWriter, copy_and_hash};
use serde::{Deserialize, Serialize};

use crate::errors::in_temporary_dir;

/// A larger file is not compared or merged by lines.
pub const MAX_TEXT_SIZE: u64 = 16 << 20;
/// Forks share a baseline's contents, and one may be adding a very large file.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

/// A part of a file. Reading uses it up, so read a clone.
#[derive(Clone)]
pub struct Content {
    file: Arc<File>,
    offset: u64,
    size: u64,
}

impl Content {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.size as usize];
        self.file.read_exact_at(&mut bytes, self.offset).map(|()| bytes)
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.size.min(buffer.len() as u64);
        self.file.read_exact_at(&mut buffer[..length as usize], self.offset)?;
        self.offset += length;
        self.size -= length;
        Ok(length as usize)
    }
}

/// A version of a file, and where a [`ContentFile`] has its content.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub version: FileVersion,
    pub offset: u64,
}

#[derive(Clone)]
pub struct ContentFile(pub Arc<File>);

/// Adds to a [`ContentFile`], which it has to itself.
pub struct Appender<'a> {
    out: BufWriter<SparseWriter<'a>>,
    offset: u64,
}

impl ContentFile {
    /// One that has no name, and goes with this process.
    pub fn temporary() -> Result<Self> {
        Ok(Self(tempfile::tempfile().map_err(in_temporary_dir)?.into()))
    }

    pub fn part(&self, offset: u64, size: u64) -> Content {
        Content { file: self.0.clone(), offset, size }
    }

    pub fn content(&self, stored: &Stored) -> Content {
        self.part(stored.offset, stored.version.size)
    }

    /// Lets `add` append. If it fails, the space is given back.
    pub fn append<T>(&self, add: impl FnOnce(&mut Appender<'_>) -> io::Result<T>) -> io::Result<T> {
        let _lock = FileLock::acquire_open(&self.0, LockMode::Exclusive, LOCK_TIMEOUT)?;
        let start = self.0.metadata()?.len();
        let out = BufWriter::with_capacity(256 << 10, SparseWriter::new(&self.0, start));
        let mut appender = Appender { out, offset: start };
        let added = add(&mut appender).and_then(|added| appender.flush().map(|()| added));
        drop(appender);
        if added.is_err() {
            // What stays is only unused.
            let _ = self.0.set_len(start);
        }
        added
    }
}

impl Appender<'_> {
    pub fn add(&mut self, kind: VersionKind, content: impl Read) -> io::Result<Stored> {
        let (size, digest) = copy_and_hash(content, &mut self.out)?;
        let offset = self.offset;
        self.offset += size;
        Ok(Stored { version: FileVersion { kind, size, digest }, offset })
    }

    /// Makes all that was added readable.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// The contents that one call has come across, by their digests. Those that are stored nowhere else are in a temporary file.
#[derive(Default)]
pub struct Pool {
    spool: OnceCell<ContentFile>,
    known: RefCell<HashMap<[u8; 32], Content>>,
}

impl Pool {
    pub fn note(&self, file: &ContentFile, stored: &Stored) -> FileVersion {
        self.known.borrow_mut().insert(stored.version.digest, file.content(stored));
        stored.version
    }

    pub fn add(&self, kind: VersionKind, content: impl Read) -> io::Result<FileVersion> {
        if self.spool.get().is_none() {
            let _ = self.spool.set(ContentFile::temporary().map_err(io::Error::other)?);
        }
        let spool = self.spool.get().ok_or(io::ErrorKind::NotFound)?;
        Ok(self.note(spool, &spool.append(|appender| appender.add(kind, content))?))
    }

    pub fn has(&self, version: &FileVersion) -> bool {
        self.known.borrow().contains_key(&version.digest)
    }

    pub fn content(&self, version: &FileVersion) -> io::Result<Content> {
        let content = self.known.borrow().get(&version.digest).cloned();
        content.ok_or_else(|| io::Error::other("a file's content was not read"))
    }
}

impl Contents for Pool {
    fn text(&self, version: &FileVersion) -> Result<Option<Vec<u8>>> {
        let content = self.content(version).ok().filter(|_| version.size <= MAX_TEXT_SIZE);
        content.map(|content| content.to_vec()).transpose().map_err(in_temporary_dir)
    }

    fn keep(&self, kind: VersionKind, bytes: &[u8]) -> Result<FileVersion> {
        self.add(kind, bytes).map_err(in_temporary_dir)
    }
}
