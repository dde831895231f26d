//! What a path holds, as far as git would care.

use serde::{Deserialize, Serialize};

use super::InnerPath;
use crate::Result;

/// The kinds of file that git tells apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VersionKind {
    File,
    Executable,
    /// Its content is its target.
    Link,
}

impl VersionKind {
    pub fn of_file(mode: u32) -> Self {
        if mode & 0o100 == 0 { Self::File } else { Self::Executable }
    }

    /// The mode for a file that takes the place of one with the mode `old`. Set-id bits go.
    pub fn mode_after(self, old: u32) -> u32 {
        let old = old & 0o777;
        match self {
            _ if self == Self::of_file(old) => old,
            Self::Executable => old | 0o100 | ((old & 0o044) >> 2),
            Self::File | Self::Link => old & !0o111,
        }
    }
}

/// One version of a file or link, by which two are compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub kind: VersionKind,
    pub size: u64,
    /// The content's SHA-256.
    pub digest: [u8; 32],
}

/// A path at which one side differs from the baseline. `None` is nothing there.
#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub path: InnerPath,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
}

/// The contents of the versions that one call has come across.
pub trait Contents {
    /// A version's bytes. `None` if they are too many to compare by lines, or are not at hand.
    fn text(&self, version: &FileVersion) -> Result<Option<Vec<u8>>>;
    /// Adds a content.
    fn keep(&self, kind: VersionKind, bytes: &[u8]) -> Result<FileVersion>;
}
