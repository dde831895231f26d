//! What the calls about snapshots give.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox_domain::snapshot::catalogue::SavedSnapshot;
use sandbox_domain::{Error, Notice};
use serde::Serialize;

/// A task's files and shell state, as they were at one moment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Snapshot {
    name: String,
    /// In seconds since 1970.
    created: u64,
    size: u64,
    notices: Vec<Notice>,
}

impl Snapshot {
    pub(super) fn new(saved: &SavedSnapshot, notices: Vec<Notice>) -> Self {
        Self {
            name: saved.name.as_str().into(),
            created: saved.created / 1000,
            size: saved.size,
            notices,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// When it was saved, to the second.
    pub fn created(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(self.created)
    }

    /// The bytes that it holds. What it shares with the task's other snapshots is stored once.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// What it leaves out and, if it was saved just now, what opening the sandbox had to tell.
    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }
}

/// How one fork went.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Fork {
    /// The new task.
    pub task: String,
    /// Why it was not made. The others are made all the same.
    pub error: Option<Error>,
    /// What was left out or lost.
    pub notices: Vec<Notice>,
}
