//! Tar archives, read as container engines read them, with holes and extended attributes.
//!
//! The `tar` crate decodes and encodes each header block. Its own reader is not used: it knows none of
//! the PAX sparse formats, splits PAX records at a newline in a binary value, and reads a name of any
//! length into memory.

mod pax;
mod reader;
mod sparse;
mod writer;

use std::io;
use std::path::PathBuf;

pub use reader::Reader;
pub use writer::Writer;

use sandbox_protocol::snapshots::{Attributes, Extent, Time};

const BLOCK: u64 = 512;
/// The most extents that a sparse file may have.
pub const MAX_EXTENTS: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    File,
    Directory,
    Symlink(PathBuf),
    /// Another name for the earlier member with this path.
    HardLink(PathBuf),
    Pipe,
    CharacterDevice,
    BlockDevice,
}

/// All that an archive says of one file, but its data.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub path: PathBuf,
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u64, u64),
    pub modified: Time,
    /// A file's length, with its holes.
    pub size: u64,
    /// Where a sparse file has data, in order. The archive holds only that data.
    pub extents: Option<Vec<Extent>>,
    pub attributes: Attributes,
}

impl Member {
    /// An empty member that root owns.
    pub fn new(path: impl Into<PathBuf>, kind: Kind, mode: u32) -> Self {
        Self {
            path: path.into(),
            kind,
            mode,
            owner: (0, 0),
            modified: (0, 0),
            size: 0,
            extents: None,
            attributes: Attributes::new(),
        }
    }

    /// The number of bytes of data that the archive holds for it.
    pub fn data_size(&self) -> u64 {
        let total = |extents: &Vec<Extent>| extents.iter().map(|(_, length)| length).sum();
        self.extents.as_ref().map_or(self.size, total)
    }
}

/// The number of bytes from the end of `length` bytes of data to the next block.
fn padding(length: u64) -> u64 {
    length.wrapping_neg() % BLOCK
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the archive is cut short")
}
