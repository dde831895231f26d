//! What an engine says of the sandboxes and volumes that it has.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::state::identity::Labels;

/// The state of a sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It takes commands.
    Running,
    /// It is on its way to running.
    Starting,
    /// Its processes are frozen. The next command resumes them.
    Paused,
    /// It has no processes. The next command starts it.
    Stopped,
    /// It has never run.
    Created,
    /// It is being removed.
    Removing,
    /// The engine gave a state that this release does not know.
    Unknown,
    /// The task has no sandbox, but its durable directories or snapshots are left. Only a listing of those has it.
    Stored,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A container, pod or jail as its runtime lists it. It may not be one of ours.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub labels: Labels,
    pub state: State,
    /// When it was created, in milliseconds since 1970, where known. `finished` is when it stopped.
    pub created: Option<u64>,
    pub finished: Option<u64>,
    /// Why it stopped, where known.
    pub cause: Option<String>,
}

/// A volume that was made for an image's `VOLUME`, and stayed when its sandbox went.
#[derive(Debug, Clone, PartialEq)]
pub struct OrphanedVolume {
    pub name: String,
    pub labels: Labels,
}

/// The outcome of asking an engine to create a sandbox.
#[derive(Debug, Clone, PartialEq)]
pub enum Created {
    /// It was created, with this id.
    New(String),
    AlreadyExists,
    /// The disk limit cannot be enforced, which only trying could show. Nothing was made.
    NoDiskLimit,
}

/// The outcome of asking an engine to start a sandbox.
#[derive(Debug, Clone, PartialEq)]
pub enum Started {
    /// It runs, with this id. That is new on a runtime that starts a sandbox by replacing it.
    Running(String),
    Gone,
    /// It failed for this reason, which is the sandbox's own fault and not the engine's.
    Broken(String),
}

/// What an engine can say of a sandbox whose guest does not answer.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Diagnosis {
    pub pids: Option<u64>,
    /// The end of what its first process wrote.
    pub log: String,
}

/// A path of the host's that a sandbox was created with.
#[derive(Debug, Clone, PartialEq)]
pub struct HostMount {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
}
