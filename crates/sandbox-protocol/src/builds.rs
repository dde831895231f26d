//! What the native runtime and `guest archive` say to each other as they make an image's layers.
//!
//! The files of a `COPY` come as a tar archive. The first part of each name is one of the three below, and the rest is relative to the destination.

use serde::{Deserialize, Serialize};

/// A source that is one file. It becomes the destination itself, unless that is a directory.
pub const LONE_FILE: &str = "file";
/// What is in a source that is a directory.
pub const IN_DIRECTORY: &str = "directory";
/// What is in an archive that `ADD` unpacks. It keeps its modes.
pub const IN_ARCHIVE: &str = "archive";
/// The reason why a layer cannot be unpacked by itself: it leaves out a parent directory, or links to a file that it does not have.
pub const NEEDS_LOWER_LAYERS: &str = "it depends on a lower layer";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Destination {
    /// An absolute path. If it ends in a slash, it is a directory, which is made even for no file.
    pub path: String,
    /// `USER[:GROUP]`, by name or number. With none, each file keeps the owner that the archive gives.
    pub owner: Option<String>,
    pub mode: Option<u32>,
}
