//! Files' contents, each kept once under its digest.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;

use sandbox_protocol::changes::hex;
use sandbox_protocol::snapshots::{Digest, copy_exactly};

use crate::store::{OBJECTS, Store, damaged};

/// Up to this, a content is held in memory until it is known to be new.
const SMALL: u64 = 1 << 20;
const LARGEST: u64 = 1 << 40;

impl Store {
    pub(crate) fn object(&self, digest: &Digest) -> PathBuf {
        self.folder.join(OBJECTS).join(hex(digest))
    }

    /// Gives the digest, which is never the guest's word, and whether the content is new.
    pub(crate) fn keep(&self, content: impl Read, length: u64) -> io::Result<(Digest, bool)> {
        // One whose writer was killed is too short.
        let is_new = |digest: &Digest| {
            !fs::metadata(self.object(digest)).is_ok_and(|object| object.len() == length)
        };
        if length > LARGEST {
            return Err(io::Error::other("a file is over the limit of 1 TiB"));
        }
        if length <= SMALL {
            let mut bytes = Vec::with_capacity(length as usize);
            let digest = copy_exactly(content, length, &mut bytes)?;
            let is_new = is_new(&digest);
            return if is_new { fs::write(self.object(&digest), bytes) } else { Ok(()) }
                .map(|()| (digest, is_new));
        }
        let incoming = self.folder.join(OBJECTS).join("incoming");
        let digest = copy_exactly(content, length, &mut File::create(&incoming)?)?;
        let is_new = is_new(&digest);
        if is_new {
            fs::rename(incoming, self.object(&digest))
        } else {
            fs::remove_file(incoming)
        }?;
        Ok((digest, is_new))
    }

    pub(crate) fn give(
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
