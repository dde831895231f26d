//! A file or folder as a stream of bytes, for copies in either direction.
//!
//! The stream is a sequence of entries, each a line of JSON. A file's entry is followed by exactly
//! `size` bytes, and a folder's by its own entries and an `End`. An entry has a name, never a path,
//! so no stream can describe a place outside the tree.

mod pack;
mod staged;
mod unpack;

use serde::{Deserialize, Serialize};

pub use pack::pack;
pub use staged::Staged;
pub use unpack::unpack;

use crate::Text;

const MAX_DEPTH: usize = 200;

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "snake_case")]
enum Entry {
    File {
        name: Text,
        mode: u32,
        size: u64,
        modified: i64,
    },
    Link {
        name: Text,
        target: Text,
    },
    Folder {
        name: Text,
        mode: u32,
    },
    End,
    /// A socket, pipe or device, which cannot be copied.
    Special {
        name: Text,
    },
}

/// What a copy moved.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Totals {
    pub bytes: u64,
    /// How many sockets, pipes and devices were left out.
    pub skipped: u64,
}
