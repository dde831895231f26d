//! How a host compares and updates a copy of the user's directory. Messages are framed as in [`snapshots`](crate::snapshots).

use serde::{Deserialize, Serialize};

/// The most entries in one [`ScannedDir`], so that it fits in a message.
pub const MAX_ENTRIES: usize = 500;

/// Some entries of one directory. A directory comes after the one that lists it, and otherwise in any order.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ScannedDir {
    /// Empty for the top.
    pub path: Vec<u8>,
    pub entries: Vec<ScannedEntry>,
    /// Why it could not be read.
    pub error: Option<String>,
    /// A hash of its path, and of the names and fingerprints of its files and links. `None` if that could hide a change.
    pub digest: Option<u64>,
    /// Whether its files and links are left out, since the host knows that digest.
    pub is_known: bool,
}

/// What a scan need not send.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ScanHint {
    /// All that is in the directory at this path.
    Skip(Vec<u8>),
    /// The files and links of the directory with this digest.
    Known(u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScannedEntry {
    pub name: Vec<u8>,
    pub kind: ScannedKind,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    /// A hash of its metadata, or of a git directory's state.
    pub fingerprint: u64,
    /// Whether any later change is sure to give it another fingerprint.
    pub is_settled: bool,
}

impl ScannedEntry {
    pub fn is_file_or_link(&self) -> bool {
        matches!(self.kind, ScannedKind::File | ScannedKind::Link)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum ScannedKind {
    File,
    Link,
    Directory,
    /// A directory that the scan was told not to enter.
    Skipped,
    /// Anything named `.git`. It is never entered.
    Git,
    /// A socket, a pipe or a device.
    Special,
}

/// One change to a sandbox's directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub path: Vec<u8>,
    /// The fingerprint of the file that is replaced, or `None` if there must be none.
    pub replaces: Option<u64>,
    /// `None` deletes the file.
    pub new: Option<NewFile>,
}

/// A file or link, whose content follows.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct NewFile {
    pub is_link: bool,
    pub mode: u32,
    pub size: u64,
}
