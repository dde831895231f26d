//! A snapshot's list, which has a record of each path, in order.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use sandbox_protocol::snapshots::{self, Attributes, Digest, Entry, Place};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub entry: Entry,
    pub attributes: Attributes,
    /// A file's object, and its length.
    pub content: Option<(Digest, u64)>,
}

/// A snapshot's records. `None` ends the file, so that one that is cut short is not taken for whole.
#[derive(Default)]
pub struct Records {
    file: Option<BufReader<File>>,
    next: Option<Record>,
}

impl Records {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut records =
            Self { file: Some(BufReader::with_capacity(64 << 10, File::open(path)?)), next: None };
        records.take().map(|_| records)
    }

    pub fn peek(&self) -> Option<&Record> {
        self.next.as_ref()
    }

    pub fn take(&mut self) -> io::Result<Option<Record>> {
        let mut next = None;
        if let Some(file) = &mut self.file {
            next = snapshots::read(file)?
                .ok_or_else(|| io::Error::other("a snapshot's list is cut short"))?;
        }
        if next.is_none() {
            self.file = None;
        }
        Ok(std::mem::replace(&mut self.next, next))
    }

    /// The record for `place`, if there is one. Earlier ones are passed by.
    pub fn find(&mut self, place: &Place) -> io::Result<Option<Record>> {
        while let Some(next) = self.peek() {
            match next.entry.place.cmp(place) {
                std::cmp::Ordering::Less => drop(self.take()?),
                std::cmp::Ordering::Equal => return self.take(),
                std::cmp::Ordering::Greater => break,
            }
        }
        Ok(None)
    }
}
