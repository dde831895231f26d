//! A job's log: a ring buffer in a file, behind the count of all bytes ever written.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use sandbox_protocol::MAX_PAYLOAD;

use crate::storage::state_files::open_file;

const CAPACITY: u64 = 16 << 20;
/// The size of the header, which is two little-endian u64: the bytes written, and the first that is still kept.
const HEADER: u64 = 16;

pub struct JobLog {
    file: File,
    written: Cell<u64>,
    first: Cell<u64>,
}

impl JobLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file =
            open_file(File::options().read(true).write(true).create(true).truncate(false), path)?;
        let number = |offset| {
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes, offset).map_or(0, |()| u64::from_le_bytes(bytes))
        };
        Ok(Self { written: number(0).into(), first: number(8).into(), file })
    }

    pub fn written(&self) -> u64 {
        self.written.get()
    }

    /// Appends output. It never fails the job: what cannot be written counts as dropped, with all before it.
    pub fn append(&self, bytes: &[u8]) {
        let at = self.written() % CAPACITY;
        let (before_wrap, after_wrap) = bytes.split_at(bytes.len().min((CAPACITY - at) as usize));
        let is_stored = self.file.write_all_at(before_wrap, HEADER + at).is_ok()
            && self.file.write_all_at(after_wrap, HEADER).is_ok();
        let written = self.written() + bytes.len() as u64;
        let first = if is_stored {
            self.first.get().max(written.saturating_sub(CAPACITY))
        } else {
            written
        };
        self.written.set(written);
        self.first.set(first);
        // Only a later boot reads the header, and then gets an older part of the log.
        let _ = self.file.write_all_at(&[written, first].map(u64::to_le_bytes).concat(), 0);
    }

    /// Some bytes from `position` on, and how many before them are no longer kept.
    pub fn read(&self, position: u64) -> io::Result<(u64, Vec<u8>)> {
        let start = position.max(self.first.get());
        let at = start % CAPACITY;
        let length = self.written().saturating_sub(start).min(CAPACITY - at);
        let mut bytes = vec![0; MAX_PAYLOAD.min(length as usize)];
        self.file.read_exact_at(&mut bytes, HEADER + at)?;
        Ok((start - position, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_bytes_are_dropped_and_counted_also_after_reopening() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let all: Vec<u8> = (0..CAPACITY + 70_001).map(|index| (index % 251) as u8).collect();
        let log = JobLog::open(&path).unwrap();
        all.chunks(60_000).for_each(|chunk| log.append(chunk));
        let log = JobLog::open(&path).unwrap();
        let (dropped, mut kept) = log.read(0).unwrap();
        while dropped + (kept.len() as u64) < log.written() {
            kept.extend(log.read(dropped + kept.len() as u64).unwrap().1);
        }
        assert_eq!(dropped, 70_001);
        assert!(kept == all[70_001..]);
    }
}
