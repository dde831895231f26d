//! What a path holds, as far as git would care.

use serde::{Deserialize, Serialize};

use super::InnerPath;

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
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    pub kind: VersionKind,
    pub size: u64,
    /// The content's SHA-256, in hex.
    pub digest: String,
}

/// A path at which the sandbox differs from the baseline. `None` is nothing there.
#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub path: InnerPath,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
    /// The target, if `new` is a link.
    pub target: Option<Vec<u8>>,
}
