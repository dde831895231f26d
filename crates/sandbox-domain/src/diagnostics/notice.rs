//! What a user should know although nothing failed.

use serde::{Deserialize, Serialize};

/// What a [`Notice`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeKind {
    /// The sandbox had stopped or was paused, and runs again.
    Restarted,
    /// The sandbox was gone or replaced, and this is a new one.
    Recreated,
    /// The session's directory is gone, so the command ran in the `cwd` setting's.
    CwdMissing,
    /// A process could not be started for the pid limit.
    PidLimit,
    /// A process was killed for the memory limit.
    MemoryLimit,
    /// An in-memory directory is full.
    ScratchFull,
    /// A limit is not enforced on this runtime.
    NotEnforced,
    /// Something was left out.
    Skipped,
    /// The sandbox is new, but its durable directories hold the files of one that was removed.
    Adopted,
    /// The workspace had been lost, and is a new copy of the user's directory.
    Copied,
    /// The sandbox was put back to a snapshot, and its processes have ended.
    RolledBack,
    /// A host was not reached through the gate: the rules refused it, or the way to it failed.
    NetworkDenied,
    /// The image's tag now names another image than the one that the sandbox runs on.
    ImageMoved,
}

/// Something that was lost, left out or run into.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Notice {
    kind: NoticeKind,
    message: String,
}

impl Notice {
    #[doc(hidden)]
    pub fn new(kind: NoticeKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: crate::printable(message.as_ref(), false) }
    }

    #[doc(hidden)]
    pub fn skipped(message: impl AsRef<str>) -> Self {
        Self::new(NoticeKind::Skipped, message)
    }

    /// What it is about.
    pub fn kind(&self) -> NoticeKind {
        self.kind
    }

    /// The details, for a person or a model.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl std::fmt::Display for Notice {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// How far a pull or a copy has come.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is going on, such as `pulling debian:12`.
    pub activity: String,
    /// The bytes so far.
    pub bytes: u64,
    /// The bytes in all, where that is known.
    pub total: Option<u64>,
    /// Whether this is the last report of the activity.
    pub finished: bool,
}

impl Progress {
    #[doc(hidden)]
    pub fn new(activity: &str, bytes: u64, total: Option<u64>, finished: bool) -> Self {
        Self { activity: crate::printable(activity, false), bytes, total, finished }
    }
}
