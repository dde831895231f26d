//! Why `apply` leaves a change out, and how the user is told.

use super::{InnerPath, listed};
use crate::Notice;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SkipReason {
    Protected,
    OutwardLink,
    Filtered,
    LfsPointer,
    /// See [`uncommitted`](super::uncommitted), which has its own notice.
    Uncommitted,
}

impl SkipReason {
    pub fn notice(self, paths: &[&InnerPath]) -> Option<Notice> {
        let (why, hint) = match self {
            _ if paths.is_empty() => return None,
            Self::Protected => ("git's own files, its hooks, or sandbox's settings", ""),
            Self::OutwardLink => ("links that may lead out of the directory, or into .git", ""),
            Self::Filtered => (
                "under a git filter, which the sandbox lacks",
                "name a path to write it as it is, or check out what {apply branch} brings",
            ),
            Self::LfsPointer => ("Git LFS pointers, whose content the sandbox lacks", ""),
            Self::Uncommitted => return None,
        };
        let message = format!("these are left out, since they are {why}: {}", listed(paths, ", "));
        Some(Notice::skipped(message).with_hint(hint))
    }
}
