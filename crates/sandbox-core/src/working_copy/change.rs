//! One path that a sandbox has changed.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_domain::working_copy::Difference;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

/// What became of a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its content, its type or whether it is executable has changed.
    Modified,
    /// It is gone.
    Deleted,
}

/// A file or a link that differs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    path: PathBuf,
    kind: ChangeKind,
    lines: Option<(u64, u64)>,
}

impl Change {
    pub(crate) fn new(difference: &Difference, lines: Option<(u64, u64)>) -> Self {
        let kind = match (&difference.old, &difference.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        Self { path: OsStr::from_bytes(difference.path.as_bytes()).into(), kind, lines }
    }

    /// Its path within the directory. A sandbox chose it, so escape it before you show it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What became of it.
    pub fn kind(&self) -> ChangeKind {
        self.kind
    }

    /// How many lines were added, and how many removed. `None` for a binary file.
    pub fn lines(&self) -> Option<(u64, u64)> {
        self.lines
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("path", &self.path.to_string_lossy())?;
        map.serialize_entry("kind", &self.kind)?;
        map.serialize_entry("lines_added", &self.lines.map(|lines| lines.0))?;
        map.serialize_entry("lines_removed", &self.lines.map(|lines| lines.1))?;
        map.end()
    }
}
