//! A snapshot's list, which has a record of each path, in order.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use sandbox_protocol::snapshots::{self, Attributes, Digest, Entry, TreePath};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::damaged;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub entry: Entry,
    pub attributes: Attributes,
    /// A file's object, and its length.
    pub content: Option<(Digest, u64)>,
}

/// Reads a snapshot's records in order. The default has none.
#[derive(Default)]
pub struct Records {
    file: Option<ListFile>,
    next: Option<Record>,
}

impl Records {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut records = Self { file: Some(ListFile::open(path)?), next: None };
        records.take().map(|_| records)
    }

    pub fn take(&mut self) -> io::Result<Option<Record>> {
        let next = self.file.as_mut().map_or(Ok(None), ListFile::read)?;
        if next.is_none() {
            self.file = None;
        }
        Ok(std::mem::replace(&mut self.next, next))
    }

    /// Takes the record for `place`, if there is one, and skips the earlier ones.
    pub fn find(&mut self, place: &TreePath) -> io::Result<Option<Record>> {
        while let Some(next) = &self.next {
            match next.entry.place.cmp(place) {
                Ordering::Less => drop(self.take()?),
                Ordering::Equal => return self.take(),
                Ordering::Greater => break,
            }
        }
        Ok(None)
    }
}

/// A stored list of items. `None` ends it, so that one that is cut short is not taken for whole.
pub struct ListFile {
    path: PathBuf,
    file: BufReader<File>,
}

impl ListFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: path.into(), file: BufReader::with_capacity(64 << 10, File::open(path)?) })
    }

    pub fn read<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        match snapshots::read(&mut self.file) {
            Ok(Some(item)) => Ok(item),
            // The disk failed, which says nothing against the list.
            Err(error) if error.raw_os_error().is_some() => Err(error),
            _ => Err(io::Error::other(damaged(&self.path))),
        }
    }
}
