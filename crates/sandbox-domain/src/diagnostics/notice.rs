//! What a user should know although nothing failed.

use serde::{Deserialize, Serialize};

use super::hint::{self, Wording};
use super::text::printable;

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
    /// A limit or a protection is not enforced on this runtime.
    NotEnforced,
    /// Some files were left out of a copy, a diff or an apply.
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
    /// A setting or a variable was given, and has no effect.
    SettingIgnored,
    /// A part of the image is not used: its entrypoint, its profile, its `WORKDIR`, or its files in some directory.
    ImageIgnored,
    /// The machine lacks something, so the sandbox runs another way than usual.
    Fallback,
    /// A host path is not mounted, or is mounted empty.
    NotMounted,
    /// A host file is hidden or read-only inside, for the host's safety.
    Protected,
    /// The sandbox can read or change something of the host's that is normally kept from it.
    Exposed,
    /// A snapshot does not hold something, or a rollback could not bring it back.
    NotInSnapshot,
    /// The task has lost a network rule or a secret.
    RulesChanged,
    /// The gate does not serve the sandbox in full, or has no value for a secret.
    GateDegraded,
    /// The sandbox is bound by a resource limit of the process that started it.
    InheritedLimit,
    /// Shell state, late output, a job's log or a line of history was lost or could not be saved.
    StateLost,
    /// Both sides changed a file or a branch, and it is left for you to merge.
    Unmerged,
    /// Commits or other state of git's stay in the sandbox.
    NotCarried,
    /// What a private sandbox had left in its git directory has reached your repository.
    Recovered,
    /// A changed file is one that your tools run without asking.
    RunsUnasked,
    /// Your repository is on another branch than the one that the copy follows.
    OtherBranch,
    /// A private sandbox's changes to its copy went with it.
    Discarded,
    /// A port of a Compose file is served on the host's loopback.
    Published,
}

/// Whether a [`Notice`] needs attention.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum NoticeLevel {
    /// Things work as they are meant to, in a way that may surprise.
    Info,
    /// Something was lost, exposed, or not done as asked.
    Warning,
}

impl NoticeKind {
    /// The level of every notice of this kind.
    pub fn level(self) -> NoticeLevel {
        match self {
            Self::Adopted
            | Self::ImageMoved
            | Self::ImageIgnored
            | Self::Fallback
            | Self::Published
            | Self::Recovered
            | Self::Protected => NoticeLevel::Info,
            _ => NoticeLevel::Warning,
        }
    }
}

/// Something that a user should know although nothing failed: what was lost, left out or exposed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Notice {
    kind: NoticeKind,
    level: NoticeLevel,
    message: String,
    /// The message's two parts: what happened, and the hint with its terms still in braces.
    #[serde(skip)]
    parts: Box<(String, String)>,
}

impl Notice {
    #[doc(hidden)]
    pub fn new(kind: NoticeKind, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref(), false);
        let parts = Box::new((message.clone(), String::new()));
        Self { kind, level: kind.level(), message, parts }
    }

    /// A notice of files that were left out of a copy, a diff or an apply.
    #[doc(hidden)]
    pub fn skipped(message: impl AsRef<str>) -> Self {
        Self::new(NoticeKind::Skipped, message)
    }

    /// Adds what to do about it. Like an error's hint, that may name terms in braces.
    #[doc(hidden)]
    pub fn with_hint(mut self, hint: impl AsRef<str>) -> Self {
        self.parts.1 = printable(hint.as_ref(), false);
        self.worded(hint::for_library)
    }

    /// The same notice, with its hint in a front end's own terms.
    #[doc(hidden)]
    pub fn worded(mut self, wording: Wording) -> Self {
        let (fact, hint) = &*self.parts;
        if !hint.is_empty() {
            self.message = format!("{fact}; {}", hint::spell(hint, wording));
        }
        self
    }

    /// What happened, and the hint with its terms still in braces.
    pub(crate) fn parts(&self) -> (&str, &str) {
        (&self.parts.0, &self.parts.1)
    }

    /// What it is about.
    pub fn kind(&self) -> NoticeKind {
        self.kind
    }

    /// Whether it needs attention.
    pub fn level(&self) -> NoticeLevel {
        self.level
    }

    /// What happened and what to do about it, for a person or a model.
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
        Self { activity: printable(activity, false), bytes, total, finished }
    }
}
