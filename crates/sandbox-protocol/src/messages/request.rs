//! What a host asks of a guest.

use core::net::IpAddr;
use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::reply::{Finding, is_zero};
use crate::Text;
use crate::link::Share;
use crate::services::{MainProcess, Milestone};
use crate::snapshots::Action;

/// The first message on a channel, from the host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "most requests are the large one")]
pub enum Request {
    /// Proves that the guest is there, and restarts its idle timer.
    Hello {
        version: u32,
        owner: bool,
    },
    /// Followed by `script_len` bytes of data, then by the command's input.
    Exec(Exec),
    /// One operation on a file, with the rights of `user` or of the default one.
    File {
        user: Option<String>,
        cwd: String,
        path: String,
        action: FileAction,
        /// It has the guest's own rights, and the user only owns what is new.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        privileged: bool,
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
    /// Joins the channel to the terminal of a job that has a screen. The screen is redrawn first.
    JobAttach {
        id: String,
        rows: u16,
        columns: u16,
    },
    /// Asks for the default user's start directory and home, and a session's directory.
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
    /// Joins the channel to a port on the sandbox's loopback.
    Connect {
        port: u16,
    },
    /// Asks what is left to do of `setup` and `on_start`. Other callers wait until the channel closes.
    Prepare {
        /// A digest of the script `setup`.
        setup: String,
        /// Whether a stop undoes that script's work.
        is_lost_at_stop: bool,
        /// Without this, a caller that would have to wait is told that only the script is due.
        waits: bool,
    },
    /// Starts the image's own program, unless this boot has, and replies when it has come as far as `until`.
    Main {
        process: MainProcess,
        until: Milestone,
    },
    /// Gives the names that resolve with no gate, each with its address.
    Hosts {
        names: Vec<(String, IpAddr)>,
    },
    /// Ends every process, but for those of the image's own program.
    KillProcesses,
    /// Signals the running command that [`Reply::Spawned`](crate::Reply::Spawned) gave this pid for.
    Signal {
        pid: u32,
        signal: u8,
    },
    /// Lists the detached commands that run.
    DetachedList,
    Detached {
        pid: u32,
        action: DetachedAction,
    },
    /// Watches a directory. With `follow` the events come on this channel, and the watch ends with it.
    Watch {
        user: Option<String>,
        cwd: String,
        path: String,
        recursive: bool,
        follow: bool,
    },
    /// Takes the events that a watch has gathered.
    WatchEvents {
        id: String,
    },
    Unwatch {
        id: String,
    },
    /// Stops the processes that run now, until [`Resume`](Self::Resume).
    Pause,
    Resume,
    /// Makes the sandbox stop, or pause, after this long. It replaces an earlier deadline.
    SetDeadline {
        after_ms: u64,
        pauses: bool,
    },
    /// Adds an account with a home, unless it is there. It is unsupported where there can be only one user.
    AddUser {
        name: String,
    },
    /// Asks whether any process runs, and which file is at each path.
    Survey {
        paths: Vec<String>,
    },
    /// Stops every process, replies, and lets them go on when the channel closes.
    Freeze {
        /// Commands in flight first get a moment to finish, since the sandbox is about to be replaced.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        drain: bool,
    },
    /// Is answered at once, with [`Reply::Frozen`](crate::Reply::Frozen) or else with [`Reply::Admitted`](crate::Reply::Admitted), which the request's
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
        action: Action,
    },
    /// Runs the sandbox's git as the default user, with the channel as its input and output.
    Git {
        arguments: Vec<Text>,
    },
    /// Asks for a fingerprint of each git directory's state.
    GitFingerprints {
        dirs: Vec<String>,
    },
    /// Makes this the link to the sandbox's gate: see [`crate::gate`].
    Gate,
    /// From the gate: something for the results of commands, about a connection that goes on.
    Note {
        finding: Finding,
    },
    /// Asks what the sandbox uses. It needs no greeting, and does not keep the sandbox awake.
    Usage,
    Listeners,
    /// Reads the default user's profile, and gives what that changes.
    Login,
    /// Reads the default user's profile for this session, ahead of a new sandbox's first command.
    ///
    /// It gives a [`Reply::Login`](crate::Reply::Login) if that could stand in for the profile in a sandbox just like
    /// this one, and otherwise [`Reply::Done`](crate::Reply::Done). It fails if the sandbox has been used.
    SessionLogin {
        session: String,
    },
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
            Self::Exec(Exec { screen: Some(_), .. } | Exec { direct: true, .. })
            | Self::Exec(Exec { mode: Mode::Terminal { .. }, on_terminal: true, .. })
            | Self::File { privileged: true, .. } => 3,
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

/// A command, and all that it starts from.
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
    /// The script is a program and its arguments, each ended by a NUL. It runs with no shell, as under `docker exec`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub direct: bool,
    /// A direct command's stderr is its stdout, so that the order of the two is kept.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub one_stream: bool,
    /// A command in the foreground first gets [`Reply::Spawned`](crate::Reply::Spawned).
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reports_pid: bool,
    /// A direct command outlives its channel. This is the caller's own text, which a listing gives back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detached: Option<String>,
    /// For a fresh command, a [`Reply::Login`](crate::Reply::Login) from another sandbox of the same image.
    /// For a session's, another sandbox's answer to [`Request::SessionLogin`]. It counts only if this one has not been used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    /// The script's streams are a terminal. Without this, [`Mode::Terminal`] is an interactive shell.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_terminal: bool,
    /// The guest keeps the job's screen. After [`Reply::Job`](crate::Reply::Job), the channel is attached to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screen: Option<JobScreen>,
    /// The host's programs that the command can run by name, each with its path here.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub programs: BTreeMap<String, PathBuf>,
    /// The name that an interactive shell's prompt starts with.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub prompt: String,
    /// The git directories whose fingerprints the reply is to have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub git_dirs: Vec<String>,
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

/// What is done to a detached command.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum DetachedAction {
    /// Answers as the command's start did, from the first output that nobody has been sent.
    Attach,
    /// Takes input for its stdin or its terminal.
    Write,
    CloseStdin,
    Resize {
        rows: u16,
        columns: u16,
    },
    Signal {
        signal: u8,
    },
}

/// The screen of a job that a terminal can attach to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct JobScreen {
    /// What listings show in place of the script.
    pub title: String,
    pub rows: u16,
    pub columns: u16,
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
    /// As `Write`, but a [`FailureKind::Conflict`](crate::FailureKind::Conflict) unless the file still has this SHA-256, in hex.
    Replace {
        digest: String,
    },
    /// Gives one [`Metadata`](crate::Metadata) as JSON.
    Stat,
    /// Gives one [`Metadata`](crate::Metadata) a line.
    List,
    /// As `List`, with what is in its directories too, to this depth. It enters no link.
    Walk {
        depth: u32,
    },
    Remove {
        recursive: bool,
    },
    /// Makes a directory, and those above it, unless it is there.
    Mkdir,
    Rename {
        to: String,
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

/// Later messages from the host, in order with its data.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "input", rename_all = "snake_case")]
pub enum Input {
    End,
    Resize {
        rows: u16,
        columns: u16,
    },
    /// After [`Request::Prepare`]: the script `setup` has succeeded.
    SetUp,
    /// After that request: the jobs of `on_start` have been started.
    Started,
    #[serde(other)]
    Unknown,
}
