//! Which files of a git directory are believed, and which go to a sandbox as they are.

use std::path::Path;

use crate::{Error, ErrorKind, Result};

/// A file that tells git where a part of a repository is.
pub struct GitPointer<'a> {
    pub file: &'a Path,
    pub target: &'a Path,
    /// Whether a sandbox could have written the file.
    pub could_be_forged: bool,
}

impl GitPointer<'_> {
    /// Refuses a pointer that may be forged, and so bring any repository into the copy, unless its target is `readable` anyway.
    pub fn check(&self, readable: &[&Path]) -> Result<()> {
        if !self.could_be_forged || readable.iter().any(|dir| self.target.starts_with(dir)) {
            return Ok(());
        }
        let (file, target) = (self.file.display(), self.target.display());
        let message = format!("{file} points at {target}, and a sandbox could have written it");
        let hint = "if it is not yours, delete it; if it is, copy from a fresh clone";
        Err(Error::new(ErrorKind::PermissionDenied, message, hint))
    }
}

/// The parts of a git directory that say that a merge, a rebase or the like is under way.
#[rustfmt::skip]
pub const OPERATION_PARTS: [&str; 10] = [
    "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_AUTOSTASH", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD",
    "rebase-apply", "rebase-merge", "sequencer",
];
/// Where such an operation keeps the id of the uncommitted work that it has put aside. No ref leads to that.
pub const AUTOSTASHES: [&str; 3] =
    ["MERGE_AUTOSTASH", "rebase-apply/autostash", "rebase-merge/autostash"];

/// Whether such a part holds only object ids.
pub fn holds_ids(part: &str) -> bool {
    part.ends_with("_HEAD") || part == "MERGE_AUTOSTASH"
}

/// Whether such a part may come back from a sandbox. The others are directories that can name commands.
pub fn is_only_data(part: &str) -> bool {
    holds_ids(part) || part.starts_with("MERGE_")
}
