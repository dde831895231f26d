//! A file or directory as a stream of bytes, for copies in either direction.
//!
//! The stream is a sequence of entries, each a line of JSON. A file's entry is followed by exactly
//! `size` bytes, and a directory's by its own entries and an `End`. An entry has a name, never a path,
//! so no stream can describe a place outside the tree.

mod links;
mod pack;
mod unpack;
mod writer;

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use sandbox_protocol::Text;
use serde::{Deserialize, Serialize};

pub use pack::{pack, pack_opened};
pub use unpack::{Unpacking, unpack};
pub use writer::Writer;

/// How deep the directories of a stream may nest.
pub const MAX_DEPTH: usize = 200;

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
    #[serde(rename = "folder")]
    Directory {
        name: Text,
        mode: u32,
        /// On the root, it says that the sender will not use a tree that is cut off. A file then needs no temporary name.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_draft: bool,
    },
    End,
    /// A socket, pipe or device, which cannot be copied.
    Special {
        name: Text,
    },
    /// A file whose size is sent last, so that it may have holes, or shrink while it is read. Any
    /// number of `Piece` and one `Size` follow.
    Pieces {
        name: Text,
        mode: u32,
        modified: i64,
    },
    /// Followed by `length` bytes.
    Piece {
        offset: u64,
        length: u64,
    },
    Size {
        size: u64,
    },
    /// It was listed, and was then gone, something else, or shorter.
    Changed {
        name: Text,
    },
}

impl Entry {
    fn write_to(&self, out: &mut impl Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        out.write_all(b"\n")
    }
}

fn text(name: &OsStr) -> Text {
    Text(name.as_bytes().into())
}

/// What a copy moved.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Totals {
    pub bytes: u64,
    /// How many sockets, pipes and devices were left out.
    pub skipped: u64,
    /// What vanished or shrank while it was copied.
    pub changed: Paths,
    /// The links that lead out of the copy. Only its reader counts them.
    pub outward_links: Paths,
}

/// A count of paths, with the first few for a message.
#[derive(Debug, Default, Clone, PartialEq)]
pub struct Paths {
    pub count: u64,
    first: Vec<String>,
}

impl Paths {
    pub fn add(&mut self, shown: impl std::fmt::Display) {
        self.count += 1;
        if self.first.len() < 10 {
            self.first.push(shown.to_string().chars().take(300).collect());
        }
    }
}

impl std::fmt::Display for Paths {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.first.join(", "))?;
        match self.count - self.first.len() as u64 {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
