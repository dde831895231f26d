//! Files' contents, each kept once under its digest.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use sandbox_fs::copy_exactly;
use sandbox_fs::hex;
use sandbox_protocol::snapshots::Digest;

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
