//! What a baseline knows of one path.

use sandbox_domain::working_copy::{FileVersion, InnerPath};
use serde::{Deserialize, Serialize};

use crate::contents::Stored;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub path: InnerPath,
    /// `None` is no file.
    pub stored: Option<Stored>,
    pub origin: Origin,
}

/// Whose work it is where the user's file differs from the last commit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// It was copied or synced.
    #[default]
    User,
    /// It was applied to a file that had nothing uncommitted.
    Sandbox,
    Both,
    /// The sandbox has taken back the user's edits since this committed version, and `apply` kept them.
    /// They stay kept when the user commits them.
    HeldBack(Box<Option<Stored>>),
}

impl Record {
    pub fn version(&self) -> Option<FileVersion> {
        self.stored.map(|stored| stored.version)
    }

    /// Whether it says no more than its absence would.
    pub fn is_empty(&self) -> bool {
        self.stored.is_none() && self.origin == Origin::User
    }
}

/// A record that holds once the destination has `result` at its path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PendingRecord {
    pub record: Record,
    pub result: Option<FileVersion>,
}
