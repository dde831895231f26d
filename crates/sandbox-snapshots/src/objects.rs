//! Files' contents, each kept once under its digest.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use sandbox_fs::copy_exactly;
use sandbox_fs::hex;
use sandbox_protocol::snapshots::{Digest, read_number};

use crate::store::{CATALOGUE, OBJECTS, Store, damaged};

/// Up to this, a content is held in memory until it is known to be new.
const MAX_IN_MEMORY: u64 = 1 << 20;
const MAX_FILE_SIZE: u64 = 1 << 40;

impl Store {
    pub(crate) fn object(&self, digest: &Digest) -> PathBuf {
        self.dir.join(OBJECTS).join(hex(digest))
    }

    /// Stores a content. Gives its digest, which is never taken from the guest, and whether it has yet to be synced.
    pub(crate) fn store_object(
        &self,
        content: impl Read,
        length: u64,
    ) -> io::Result<(Digest, bool)> {
        if length > MAX_FILE_SIZE {
            return Err(io::Error::other("a file is over the limit of 1 TiB"));
        }
        if length <= MAX_IN_MEMORY {
            let mut bytes = Vec::with_capacity(length as usize);
            let digest = copy_exactly(content, length, &mut bytes)?;
            if !self.has_whole(&digest, length) {
                return fs::write(self.object(&digest), bytes).map(|()| (digest, true));
            }
            return Ok((digest, self.is_unpublished(&digest)));
        }
        let incoming = self.dir.join(OBJECTS).join("incoming");
        let digest = copy_exactly(content, length, &mut File::create(&incoming)?)?;
        if !self.has_whole(&digest, length) {
            return fs::rename(incoming, self.object(&digest)).map(|()| (digest, true));
        }
        fs::remove_file(incoming)?;
        Ok((digest, self.is_unpublished(&digest)))
    }

    /// Whether the object is there and intact. A killed save leaves one too short, and a power cut may leave other bytes.
    fn has_whole(&self, digest: &Digest, length: u64) -> bool {
        fs::metadata(self.object(digest)).is_ok_and(|object| object.len() == length)
            && self.read_object(digest, length, &mut io::sink()).is_ok()
    }

    /// Whether it was written after the catalogue, as by a save that was killed before it synced.
    fn is_unpublished(&self, digest: &Digest) -> bool {
        let written = |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
        written(self.object(digest)) >= written(self.dir.join(CATALOGUE))
    }

    /// Copies an object to `out`, and fails afterwards if it does not have its digest.
    pub(crate) fn read_object(
        &self,
        digest: &Digest,
        length: u64,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let path = self.object(digest);
        match File::open(&path).and_then(|object| copy_exactly(object, length, out)) {
            Ok(found) if found == *digest => Ok(()),
            Err(error)
                if !matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                ) =>
            {
                Err(error)
            }
            _ => Err(io::Error::other(damaged(&path))),
        }
    }
}

/// An object as the bytes of its file, with zeros for its holes.
pub struct PlainContent {
    object: BufReader<File>,
    pub size: u64,
    position: u64,
    /// The extent that is being read, or comes next.
    extent: Range<u64>,
}

impl PlainContent {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut object = BufReader::new(File::open(path)?);
        Ok(Self { size: read_number(&mut object)?, object, position: 0, extent: 0..0 })
    }
}

impl Read for PlainContent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.position == self.extent.end && self.position < self.size {
            self.extent = self.size..self.size;
            if !self.object.fill_buf()?.is_empty() {
                let start = read_number(&mut self.object)?;
                self.extent = start..start.saturating_add(read_number(&mut self.object)?);
            }
            // A guest wrote these numbers.
            if self.extent.start < self.position || self.extent.end > self.size {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
        let is_hole = self.position < self.extent.start;
        let left = if is_hole { self.extent.start } else { self.extent.end } - self.position;
        let length = left.min(buffer.len() as u64) as usize;
        if is_hole {
            buffer[..length].fill(0);
        } else {
            self.object.read_exact(&mut buffer[..length])?;
        }
        self.position += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holes_read_as_zeros_and_extents_out_of_place_are_refused() {
        let read = |size: u64, extents: &[(u64, &str)]| {
            let mut object = tempfile::NamedTempFile::new().unwrap();
            object.write_all(&size.to_le_bytes()).unwrap();
            for (offset, data) in extents {
                let numbers = [*offset, data.len() as u64].map(u64::to_le_bytes);
                object.write_all(&[numbers.as_flattened(), data.as_bytes()].concat()).unwrap();
            }
            io::read_to_string(PlainContent::open(object.path()).unwrap()).ok()
        };
        assert_eq!(read(0, &[]).unwrap(), "");
        assert_eq!(read(2, &[(0, ""), (0, "ab")]).unwrap(), "ab");
        assert_eq!(read(7, &[(1, "a"), (4, "bc")]).unwrap(), "\0a\0\0bc\0");
        assert_eq!(read(4, &[(2, "a"), (0, "b")]), None);
        assert_eq!(read(4, &[(u64::MAX, "a")]), None);
    }
}
