//! Adding a layer: once, whole or not at all, and only if it is what its digest says.
//!
//! Pulls may therefore run side by side, be killed, or fill the disk.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use sandbox_domain::Result;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::state::identity::sha256_hex;
use sandbox_fs::{FileLock, LockMode};
use sha2::{Digest, Sha256};

use crate::store::{Below, Image, LAYERS, LOCK_TIMEOUT, NameRecord, Store, UNFINISHED, full_name};

/// The limit on an image's layers. An overlay's options must fit into one page, also with one more layer for a saved root.
pub const MAX_LAYERS: usize = 200;
/// With so many layers of earlier saves, the next save merges them. Each slows a start, and keeps deleted files on the disk.
const MAX_SAVED_LAYERS: usize = 32;
const BUFFER: usize = 256 << 10;

/// The directories of a saved root's layers, when those of earlier saves are to become one.
pub struct Merge {
    /// Those of the user's own image, the highest first.
    pub base: Vec<PathBuf>,
    /// Those of the earlier saves, the oldest first.
    pub saved: Vec<PathBuf>,
}

/// Decompresses gzip, zstd, bzip2 or xz, as the first bytes decide: archives do not say how their layers are compressed.
pub fn uncompressed<'a>(bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (mut bytes, mut start) = (BufReader::with_capacity(BUFFER, bytes), Vec::new());
    (&mut bytes).take(4).read_to_end(&mut start)?;
    let whole: Box<dyn BufRead + 'a> = Box::new(io::Cursor::new(start.clone()).chain(bytes));
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::with_buffer(whole)?),
        [b'B', b'Z', b'h', b'1'..=b'9'] => Box::new(bzip2::bufread::MultiBzDecoder::new(whole)),
        [0xfd, b'7', b'z', b'X'] => Box::new(lzma_rust2::XzReader::new(whole, true)),
        _ => Box::new(whole),
    })
}

/// A reader, with the hash and the count of the bytes that it has given.
pub(crate) struct Hashed<R>(pub R, pub Sha256, pub u64);

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.update(&buffer[..length]);
        self.2 += length as u64;
        Ok(length)
    }
}

impl Store {
    /// Stores a layer unless it is there, and gives its size. `digest` is that of its uncompressed bytes. The caller holds the store.
    pub(crate) fn fetch_layer<'a>(
        &self,
        key: &str,
        digest: &str,
        below: Below<'_>,
        open: impl FnOnce() -> io::Result<Box<dyn Read + 'a>>,
    ) -> io::Result<u64> {
        let lock_file = File::create(self.dir.join(UNFINISHED).join(key))?;
        let _lock = FileLock::acquire_open(&lock_file, LockMode::Exclusive, LOCK_TIMEOUT)?;
        if !self.layer(key).exists() {
            let started = Instant::now();
            let size = self.make_layer(key, |tree| {
                let mut archive = Hashed(uncompressed(open()?)?, Sha256::new(), 0);
                self.unpacker.unpack(&mut archive, tree, below)?;
                let Hashed(_, hasher, size) = archive;
                (sandbox_fs::hex(hasher.finalize()) == digest)
                    .then_some(size)
                    .ok_or(io::Error::other("its content is not what its digest says"))
            })?;
            tracing::debug!(layer = key, size, elapsed = ?started.elapsed(), "stored a layer");
        }
        Ok(fs::read_to_string(self.layer(key).join("size"))?.parse().unwrap_or(0))
    }

    /// Adds a layer whole or not at all. `fill` makes the directory that it is given, and says how large that is.
    pub(crate) fn make_layer(
        &self,
        key: &str,
        fill: impl FnOnce(&Path) -> io::Result<u64>,
    ) -> io::Result<u64> {
        let draft = tempfile::tempdir_in(self.dir.join(UNFINISHED))?.keep();
        let make = || {
            let size = fill(&draft.join("tree"))?;
            fs::write(draft.join("size"), size.to_string())?;
            sandbox_fs::sync_file_system(&File::open(&draft)?)?;
            fs::rename(&draft, self.layer(key))?;
            sandbox_fs::sync_directory(&self.dir.join(LAYERS))?;
            Ok(size)
        };
        // A draft that stays is deleted before a later pull.
        make().inspect_err(|_| drop(self.unpacker.delete(&draft)))
    }

    /// Makes an image of `below` and a sandbox's changes to it.
    ///
    /// `fill` makes a layer as for [`Unpacker::unpack`](crate::Unpacker::unpack). If it is given a [`Merge`], that
    /// layer takes the place of those of earlier saves.
    pub fn save_root(
        &self,
        name: &str,
        below: &Image,
        labels: Labels,
        fill: impl FnOnce(&Path, Option<Merge>) -> io::Result<u64>,
    ) -> Result<()> {
        let _held = self.hold()?;
        let key = sha256_hex(name);
        let base = below.base.as_ref().map_or_else(|| Ok(below.clone()), |base| self.find(base))?;
        let saved = below.layers.get(base.layers.len()..).unwrap_or_default();
        let is_full = below.layers.len() >= MAX_LAYERS && !saved.is_empty();
        let merge = (is_full || saved.len() >= MAX_SAVED_LAYERS).then(|| Merge {
            base: self.trees(&base.layers),
            saved: saved.iter().map(|key| self.layer(key).join("tree")).collect(),
        });
        let below = if merge.is_some() { &base } else { below };
        let size =
            self.make_layer(&key, |tree| fill(tree, merge)).map_err(|error| self.failed(error))?;
        let image = Image {
            id: format!("sha256:{key}"),
            layers: [&below.layers[..], &[key]].concat(),
            size: below.size + size,
            base: Some(base.id.clone()),
            labels,
            ..below.clone()
        };
        self.add(&NameRecord::new(full_name(name), &image), &image)
    }
}
