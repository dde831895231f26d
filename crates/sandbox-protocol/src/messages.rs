//! Control messages. Sandboxes outlive upgrades, so unknown fields are ignored, unknown variants
//! decode as `Unknown`, and a field added later needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::link::Share;
use crate::snapshots::Action;

/// The first message on a channel, from the host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Request {
    /// Proves that the guest is there, and restarts its idle timer.
    Hello {
        version: u32,
        owner: bool,
    },
    /// Followed by `script_len` bytes of data, then by the command's input.
    Exec(Exec),
    File {
        user: Option<String>,
        cwd: String,
        path: String,
        action: FileAction,
    },
    JobList,
    JobLog {
        id: String,
        follow: bool,
        /// How many of all the bytes ever written to leave out.
        #[serde(default, skip_serializing_if = "is_zero")]
        from: u64,
    },
    /// Types on the job's terminal.
    JobInput {
        id: String,
        text: String,
    },
    Whereabouts {
        cwd: String,
        session: String,
    },
    JobWait {
        id: String,
    },
    JobKill {
        id: String,
    },
    Connect {
        port: u16,
    },
    Survey {
        paths: Vec<String>,
    },
    /// Stops every process, replies, and lets them go on when the channel closes.
    Freeze {
        /// Commands in flight first get a moment to finish, since the sandbox is about to be replaced.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        drain: bool,
    },
    /// Is answered at once, with [`Reply::Frozen`] or else with [`Reply::Admitted`], which the request's
    /// own replies follow.
    UnlessFrozen {
        request: Box<Request>,
    },
    /// Replies when the sandbox is not frozen.
    AwaitThaw,
    /// Says that the root is now as the snapshot with this id has it.
    Checkpoint {
        id: String,
    },
    /// Succeeds only if nothing in the root has changed since that checkpoint.
    RootUnchanged {
        id: String,
    },
    /// Works on these directories with the guest's own rights, also while it is frozen, unless the action is for a diff.
    Trees {
        trees: Vec<String>,
        #[serde(
            flatten,
            serialize_with = "Action::serialize_fields",
            deserialize_with = "Action::deserialize_fields"
        )]
        action: Action,
    },
    /// Makes this link the sandbox's way out: see [`crate::gate`].
    Gate,
    /// It needs no greeting, and does not keep the sandbox awake.
    Usage,
    Listeners,
    /// Reads the default user's profile, and gives what that changes.
    Login,
    #[serde(other)]
    Unknown,
}

impl Request {
    pub fn share(&self) -> Share {
        match self {
            Self::Connect { .. } => Share::Connections,
            Self::Hello { .. } | Self::Survey { .. } => Share::Greetings,
            _ => Share::Operations,
        }
    }

    /// The oldest version of the guest that carries this out in full.
    pub fn min_version(&self) -> u32 {
        use FileAction::{List, Pack, Read, Remove, Stat, Write};
        match self {
            Self::Exec(Exec { fresh: false, on_terminal: false, .. })
            | Self::File {
                action: Read { .. } | Write | Stat | List | Remove { .. } | Pack { .. },
                ..
            }
            | Self::JobLog { from: 0, .. }
            | Self::Hello { .. }
            | Self::JobList
            | Self::JobWait { .. }
            | Self::JobKill { .. }
            | Self::Connect { .. } => 1,
            Self::Exec(Exec { fresh: false, .. })
            | Self::File { action: FileAction::Unpack, .. }
            | Self::JobLog { .. }
            | Self::JobInput { .. }
            | Self::Whereabouts { .. }
            | Self::Survey { .. }
            | Self::Gate
            | Self::Usage
            | Self::Listeners => 2,
            _ => 3,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exec {
    pub mode: Mode,
    pub script_len: u64,
    pub stdin: bool,
    pub timeout_ms: Option<u64>,
    pub session: String,
    pub user: Option<String>,
    /// Where a session starts, and falls back to. See [`Boot::start`](crate::Boot::start) for an empty one.
    pub cwd: String,
    pub workdir: Option<String>,
    /// Variables that the saved state overrides.
    pub env: Variables,
    /// Variables that override the saved state and never enter it.
    pub overrides: Variables,
    /// Those of `overrides` whose values no saved state or job log may hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forwarded: Vec<String>,
    /// It starts from the state at creation, and saves none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub fresh: bool,
    /// For a fresh command, a [`Reply::Login`] from another sandbox of the same image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    /// A job's streams are a terminal.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_terminal: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Foreground,
    Job,
    Terminal {
        rows: u16,
        columns: u16,
    },
}

/// Names and values. `Debug` shows the names alone.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Variables(pub Vec<(String, String)>);

impl std::fmt::Debug for Variables {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum FileAction {
    Read {
        offset: u64,
        length: Option<u64>,
    },
    /// Takes the content as input.
    Write,
    /// As `Write`, but a [`FailureKind::Conflict`] unless the file still has this SHA-256, in hex.
    Replace {
        digest: String,
    },
    /// Gives one [`Metadata`] as JSON.
    Stat,
    /// Gives one [`Metadata`] a line.
    List,
    Remove {
        recursive: bool,
    },
    /// Gives a tree.
    Pack {
        /// Allows sparse and growing files to come in pieces. From version 3 on, they always may.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pieces: bool,
    },
    /// Takes a tree as input.
    Unpack,
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub name: String,
    /// As `st_mode`: the type and the permissions.
    pub mode: u32,
    pub size: u64,
    pub modified: i64,
    pub link: Option<String>,
}

/// Later messages from the host, in order with its data.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "input", rename_all = "snake_case")]
pub enum Input {
    End,
    Resize {
        rows: u16,
        columns: u16,
    },
    #[serde(other)]
    Unknown,
}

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
    /// For the default user.
    Whereabouts {
        /// Where a file's relative path starts.
        start: String,
        home: String,
        /// The session's directory.
        shell: String,
    },
    /// Only a guest can read it.
    Login {
        login: String,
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
    Done,
    Failed(Failure),
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub version: u32,
    /// New at each start of the guest.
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
    /// Whether a snapshot or a rollback holds it still.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub frozen: bool,
}

impl Welcome {
    /// The guest's version, to compare with [`Request::min_version`].
    pub fn guest_version(&self) -> u32 {
        if self.features.is_empty() { self.version } else { 2 }
    }
}

fn is_zero<T: Default + PartialEq>(count: &T) -> bool {
    *count == T::default()
}

/// A guest reports no more than these, and a host takes no more.
pub const MAX_LISTENERS: usize = 1024;

/// A TCP socket that listens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub address: std::net::SocketAddr,
    /// The pid and the name of a process that has it, if the guest may look at one.
    pub process: Option<(u32, String)>,
}

/// How things are inside.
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
    Skipped {
        what: String,
    },
    /// `reason` is the gate's, or null if there was no gate. A lookup has no port.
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
    /// Absent from a job that is not running when the sandbox stopped beneath it.
    pub finished: Option<Finished>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The system's error number, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errno: Option<i32>,
    /// Whether the directory that has no space is one in memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_memory: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    InvalidInput,
    NotFound,
    PermissionDenied,
    IsADirectory,
    NoSpace,
    PidLimit,
    LimitExceeded,
    Unsupported,
    /// The other side of a copy went away.
    CutShort,
    /// The shell ended before it came to the command.
    NotStarted,
    /// The file has changed since it was read.
    Conflict,
    #[serde(other)]
    Other,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), errno: None, in_memory: false }
    }

    /// Types an I/O error, and names what it happened to.
    pub fn io(subject: impl std::fmt::Display, error: impl Into<std::io::Error>) -> Self {
        use std::io::ErrorKind as Io;
        let error = error.into();
        let kind = match error.kind() {
            Io::NotFound | Io::ConnectionRefused => FailureKind::NotFound,
            Io::PermissionDenied | Io::ReadOnlyFilesystem | Io::ResourceBusy => {
                FailureKind::PermissionDenied
            }
            Io::IsADirectory | Io::DirectoryNotEmpty => FailureKind::IsADirectory,
            Io::StorageFull | Io::QuotaExceeded | Io::FileTooLarge => FailureKind::NoSpace,
            Io::UnexpectedEof | Io::BrokenPipe => FailureKind::CutShort,
            Io::OutOfMemory => FailureKind::LimitExceeded,
            _ => FailureKind::InvalidInput,
        };
        Self { errno: error.raw_os_error(), ..Self::new(kind, format!("{subject}: {error}")) }
    }
}
