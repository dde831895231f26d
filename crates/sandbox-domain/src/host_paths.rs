//! Facts about the host's files.

use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Debug, Clone, Default)]
pub struct HostFacts {
    /// The caller's uid and gid, on a platform that has them.
    pub user: Option<(u32, u32)>,
    pub state_dir: PathBuf,
    /// A path that does not exist has no entry.
    pub paths: BTreeMap<PathBuf, PathFact>,
}

#[derive(Debug, Clone)]
pub struct PathFact {
    pub kind: PathKind,
    pub is_link: bool,
    /// With every link resolved.
    pub real: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PathKind {
    File,
    Folder,
    Other,
    /// A link to nothing.
    Dangling,
}
