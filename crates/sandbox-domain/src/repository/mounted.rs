//! The repositories in a sandbox's mounts, and what the host remembers of them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::mounts::host_paths::PathKind;
use crate::working_copy::listed;
use crate::{Error, Notice, NoticeKind};

/// In a sandbox's own git directory, where the host's objects are mounted.
pub const BORROWED_OBJECTS: &str = "host-objects";
/// The parts of the host's git directory that are mounted in the sandbox's, read-only, each with its name there.
pub const BORROWED: [(&str, &str); 4] = [
    ("objects", BORROWED_OBJECTS),
    ("lfs/objects", "host-lfs"),
    ("hooks", "hooks"),
    ("modules", "modules"),
];

/// A repository for which a sandbox has a git directory of its own. It is a part of the sandbox's metadata.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MountedRepository {
    pub on_host: Location,
    /// The sandbox's git directory, and the work tree's top there.
    pub git_dir: String,
    pub top: Option<String>,
    /// Where the host keeps that git directory. What its crossings have seen is beside it.
    pub stored_at: PathBuf,
    /// The volume that has it instead, where the engine cannot mount the state directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
}

impl MountedRepository {
    /// Whether the sandbox's git directory may have changed between two fingerprints of it. The host cannot see into a volume.
    pub fn may_have_changed(&self, then: u64, now: u64) -> bool {
        self.volume.is_some() || then != now
    }
}

/// Where a repository is on the host. None of its paths has a link.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Location {
    /// The work tree's top. `None` for a bare repository.
    pub top: Option<PathBuf>,
    /// The worktree's own git directory.
    pub own: PathBuf,
    /// The git directory that all worktrees share. It is `own`, but for a linked worktree.
    pub shared: PathBuf,
}

impl Location {
    /// The work tree's top, or else the git directory.
    pub fn dir(&self) -> &Path {
        self.top.as_ref().unwrap_or(&self.own)
    }

    pub fn git_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.own].into_iter().chain((self.shared != self.own).then_some(&self.shared))
    }
}

/// What a look through the mounted directories found.
#[derive(Debug, Clone, Default)]
pub struct MountSurvey {
    /// The repositories whose tops are the mounts themselves.
    pub roots: Vec<RootRepository>,
    /// What the host's git runs or obeys, for all repositories in and around the mounts. Git directories come first.
    pub trusted: Vec<Trusted>,
    /// What `hide` names.
    pub hidden: Vec<(PathBuf, PathKind)>,
    /// A mount that was too large to look through.
    pub unfinished: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct RootRepository {
    pub location: Location,
    /// Why the host's git cannot serve it.
    pub problem: Option<String>,
    /// The directories from which it borrows objects: each as seen from its own, and as it really is.
    pub alternates: Vec<(PathBuf, PathBuf)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Trusted {
    /// As git names it, so it may have links.
    pub path: PathBuf,
    /// What stands in for it if it is not there.
    pub kind: PathKind,
    pub is_git_dir: bool,
    /// Whether it belongs to a repository at or around a mount's top, which is what `protect_git` promises for.
    pub is_of_a_root: bool,
}

/// What the host remembers between commands, so that one which changes nothing here costs only a look at some metadata.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MountWatch {
    /// The boot that it is about.
    pub boot: String,
    /// Whether the mounts have been looked through since that began, and since the last sign that they should be again.
    pub is_surveyed: bool,
    /// Whether a command may have run since then.
    pub is_in_use: bool,
    /// A fingerprint of the mounts' top directories.
    pub tops: u64,
    /// What has appeared in those while a command ran. It is taken for the sandbox's own until the next start.
    pub tolerated: Vec<PathBuf>,
    /// For each of the sandbox's repositories, how its two sides looked when they last agreed.
    pub agreed: Vec<Fingerprints>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Fingerprints {
    pub host: u64,
    pub sandbox: u64,
    /// The sandbox's git directory, as far as the host can see it by itself.
    pub stored: u64,
}

fn shown(paths: &[PathBuf]) -> String {
    listed(&paths.iter().map(|path| path.display()).collect::<Vec<_>>(), ", ")
}

/// The error for a command that must wait until the sandbox has other mounts, which would end its processes.
pub fn needs_new_mounts(paths: &[PathBuf], is_private: bool) -> Error {
    let message = format!(
        "`protect_git` or `hide` does not cover {}, which came after the sandbox started",
        shown(paths)
    );
    let hint = if is_private {
        "close this sandbox, and open another"
    } else {
        "use {stop}, which ends its processes; the next command mounts it anew"
    };
    Error::invalid(message, hint)
}

/// The notice for repositories that a command can write until the next start.
pub fn left_writable(paths: &[PathBuf]) -> Notice {
    let message = format!(
        "{} came about while the sandbox ran, so it can write the config and hooks there until its next start",
        shown(paths)
    );
    Notice::new(NoticeKind::Exposed, message).with_hint("read those before you run git there")
}
