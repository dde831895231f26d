//! What a guest answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::failure::Failure;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    Welcome(Welcome),
    Finished(Finished),
    Job(Job),
    Jobs {
        jobs: Vec<Job>,
    },
    /// This much of a job's log is gone at this point.
    Dropped {
        bytes: u64,
    },
    /// What follows the typing begins at this place in the job's log.
    Typed {
        at: u64,
    },
    /// The default user's directories.
    Whereabouts {
        /// Where a file's relative path starts.
        start: String,
        home: String,
        /// The session's directory.
        shell: String,
    },
    /// What a profile changes, in a form that only a guest can read.
    Login {
        login: String,
    },
    /// What is left to do, in answer to [`Request::Prepare`](crate::Request::Prepare).
    Due {
        setup: bool,
        on_start: bool,
    },
    /// A command has been started, as the process with this id.
    Spawned {
        pid: u32,
        /// Only a detached command says so.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        on_terminal: bool,
    },
    Detached {
        commands: Vec<DetachedCommand>,
    },
    Watching {
        id: String,
    },
    FileEvents {
        events: Vec<FileEvent>,
    },
    /// The image's own program will not come as far as was asked. This says why, with the end of its output.
    MainFailed {
        reason: String,
    },
    Admitted,
    /// Nothing of the request was done, so it may be sent again.
    Frozen,
    Connected,
    Survey(Survey),
    Usage(crate::usage::Counters),
    Listeners {
        listeners: Vec<Listener>,
    },
    GitFingerprints {
        fingerprints: Vec<u64>,
    },
    Done,
    Failed(Failure),
    #[serde(other)]
    Unknown,
}

/// The guest's greeting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub version: u32,
    /// This boot's id, which is new at each start of the guest.
    pub boot: String,
    pub has_shell: bool,
    /// Only a guest of version 2 sends these, and it gives its `version` as 1.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
    /// How often since this boot it has had to put back its own files.
    #[serde(default, rename = "mends", skip_serializing_if = "is_zero")]
    pub repairs: u32,
    /// What its cgroup said at this boot of `memory`, `pids` and `cpus`, as far as it could be read.
    /// They are in bytes, processes and thousandths of a CPU, and `None` is no limit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Option<u64>>,
    /// When this boot will reach its longest lifetime, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ends_at: Option<u64>,
    /// Whether a snapshot or a rollback has frozen it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
    /// Whether it has been given a deadline or been paused, in this boot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_leased: bool,
}

impl Welcome {
    /// The guest's version, to compare with [`Request::min_version`](crate::Request::min_version).
    pub fn guest_version(&self) -> u32 {
        if self.features.is_empty() { self.version } else { 2 }
    }
}

pub(super) fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}

/// The most listeners that a guest reports, and that a host takes.
pub const MAX_LISTENERS: usize = 1024;

/// A TCP socket that listens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub address: core::net::SocketAddr,
    /// The pid and the name of a process that has it, if the guest may look at one.
    pub process: Option<(u32, String)>,
}

/// The answer to [`Request::Survey`](crate::Request::Survey).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// Whether a stop would end any process.
    pub busy: bool,
    /// The device and inode at each path that was asked about.
    pub files: Vec<Option<(u64, u64)>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finished {
    pub ending: Ending,
    pub duration_ms: u64,
    pub cwd: String,
    #[serde(default)]
    pub findings: Vec<Finding>,
    /// One for each of the command's `git_dirs`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub git_fingerprints: Vec<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(u8),
    Signaled(u8),
    TimedOut,
    OutOfMemory,
    Cancelled,
}

/// What the guest saw beside a command. The host words the notice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "finding", rename_all = "snake_case")]
pub enum Finding {
    CwdMissing {
        path: String,
    },
    PidLimit,
    MemoryLimit,
    ScratchFull {
        path: String,
    },
    /// `sudo` said that it can gain no rights.
    NoPrivileges,
    /// Some of the shell's state or of the output was not kept.
    Skipped {
        what: String,
    },
    /// The image's profile, or some of its files, could not be used.
    ImageSkipped {
        what: String,
    },
    /// The guest cannot listen on a port of the allowed hosts.
    PortSkipped {
        what: String,
    },
    /// A lookup or connection was refused. `reason` is the gate's, or null if there was no gate. A lookup has no port.
    Refused {
        host: String,
        port: Option<u16>,
        reason: serde_json::Value,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub command: String,
    pub started: u64,
    pub running: bool,
    /// How it ended. A job that is not running lacks this if the sandbox stopped beneath it.
    pub finished: Option<Finished>,
    /// Whether a terminal can attach to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_screen: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub name: String,
    /// As `st_mode`: the type and the permissions.
    pub mode: u32,
    pub size: u64,
    pub modified: i64,
    pub link: Option<String>,
    /// The `mode` of what a link leads to, if that is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_mode: Option<u32>,
    /// Its absolute path, its owner and its group. Guests before version 3 give none of these.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub owner: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DetachedCommand {
    pub pid: u32,
    pub label: String,
}

/// A change in a watched directory.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileEvent {
    /// The path from that directory.
    pub name: String,
    pub change: FileChange,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileChange {
    Created,
    Written,
    Removed,
    Renamed,
    Attributes,
}
