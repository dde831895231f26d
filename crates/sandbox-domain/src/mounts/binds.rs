//! Binds: the host paths that a sandbox mounts, and what to do when one is no longer what it was.
//!
//! A runtime looks each path up again at every start, and then holds on to the file that it found,
//! whatever the path comes to name. So each is checked before a start, and again before each command.
//!
//! `native` mounts the very file that was checked. An engine looks the path up again by itself, so the host compares
//! the ctimes along the path before and after each start. If they differ, it stops the sandbox before any command runs.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::host_paths::{FileId, PathKind, PathTrace, PathUse};
use crate::runtime::instance::HostMount;
use crate::state::identity::digest;
use crate::{Error, Notice, NoticeKind, Result};

/// Why a host path is mounted.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BindRole {
    Writable,
    ReadOnly,
    /// Read-only, and a sandbox can start without it.
    Optional,
    /// As `Optional`, for a program or a toolchain of the host's. An update on the host holds up no command.
    Tool,
    /// One of the task's durable directories: its home or its workspace.
    Durable,
    /// It holds a directory in place for `protect_git` or `hide`. In format 1 it may also be a repository's hooks or config.
    Git,
    /// In format 1, it keeps a repository's list of worktrees from being pruned. Git deletes that directory when it is empty.
    Worktrees,
    /// Something of a repository's that the sandbox may read and not write.
    ReadOnlyForGit,
    /// What `hide` names.
    Hidden,
    /// It keeps our own settings or state from being changed.
    Guard,
}

/// A host path that is mounted at `target`, as it was when the sandbox was planned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    pub target: String,
    pub role: BindRole,
    /// The path as the user wrote it.
    pub named: PathBuf,
    /// The path with its links resolved.
    pub real: PathBuf,
    /// `None` if the sandbox's metadata is too old to say. `real` may then have links in it.
    pub kind: Option<PathKind>,
    /// Whether something empty is mounted over it, in place of the path itself.
    pub hidden: bool,
}

/// What a start does about one bind.
#[derive(Debug, PartialEq)]
pub enum BindAction {
    Mount,
    /// A durable directory is not there, and is made.
    Make,
    /// A path that is only there to be protected is gone. An empty one stands in for it, so that the sandbox can start.
    MakeEmpty,
    /// An optional source cannot be mounted, so its target stays empty.
    LeaveEmpty(Notice),
}

impl Bind {
    /// Whether it is a directory that the user asked to have mounted.
    pub fn is_users_directory(&self) -> bool {
        matches!(self.role, BindRole::Writable | BindRole::ReadOnly | BindRole::Optional)
            && self.kind != Some(PathKind::File)
    }

    fn is_optional(&self) -> bool {
        matches!(self.role, BindRole::Optional | BindRole::Tool)
    }

    /// Whether it covers files of the user's, for `hide` or as an env file.
    pub fn hides_users_files(&self) -> bool {
        self.hidden && (self.role == BindRole::Hidden || self.kind == Some(PathKind::File))
    }

    /// Whether `protect_git` or `hide` has made it.
    pub fn is_protective(&self) -> bool {
        matches!(
            self.role,
            BindRole::Git | BindRole::Worktrees | BindRole::ReadOnlyForGit | BindRole::Hidden
        )
    }

    /// Rebuilds a bind from the engine's description, for a sandbox whose metadata lists none.
    pub fn from_engine(mount: HostMount, task_dir: &Path) -> Self {
        let HostMount { source, target, read_only } = mount;
        let role = match (source.starts_with(task_dir), read_only) {
            (true, _) => BindRole::Durable,
            _ if Path::new(&target).iter().any(|name| name == ".git") => BindRole::Git,
            (false, true) => BindRole::ReadOnly,
            (false, false) => BindRole::Writable,
        };
        Self { target, role, named: source.clone(), real: source, kind: None, hidden: false }
    }

    /// The link through which an optional source is mounted, since an engine cannot leave a mount out.
    /// Each start points it at the source or at something empty.
    pub fn optional_link(&self, state_dir: &Path) -> Option<PathBuf> {
        let name = digest(&[b"optional", self.real.as_os_str().as_encoded_bytes()]);
        self.is_optional().then(|| state_dir.join("links").join(name))
    }

    /// Decides what a start does, given where the path leads `now`. An error stops the start, and changes nothing else.
    pub fn at_start(&self, now: &PathTrace, state_dir: &Path) -> Result<BindAction> {
        let (named, target) = (self.named.display(), &self.target);
        let without = |why: &str| {
            let message = format!("{why}, so {target} is left empty until that is fixed");
            Ok(BindAction::LeaveEmpty(Notice::new(NoticeKind::NotMounted, message)))
        };
        let refuse = |what: String, remedy: &str| {
            let message = format!("{named}, which the sandbox has at {target}, {what}");
            let recreate = "use {recreate} for a sandbox with the mounts as they are now";
            Err(Error::invalid(message, format!("{remedy}, or {recreate}")))
        };
        match (self.role, now.kind()) {
            _ if self.hidden && self.kind != Some(PathKind::File) && !self.is_protective() => {
                return Ok(BindAction::Mount);
            }
            (BindRole::Durable, None) => return Ok(BindAction::Make),
            (BindRole::Durable, Some(_)) => return Ok(BindAction::Mount),
            _ => {}
        }
        let safe = match now.safe_path(PathUse::Mount, state_dir) {
            Err(error) if self.is_optional() => return without(error.message()),
            Err(_) if self.is_protective() => {
                return refuse("now leads through a link".into(), "change it back");
            }
            safe => safe?,
        };
        match (now.kind(), self.kind) {
            (None, _) if self.is_optional() => without(&format!("{named} is missing")),
            (None, _)
                if self.is_protective() && self.kind.is_some() && safe.as_path() == self.real =>
            {
                Ok(BindAction::MakeEmpty)
            }
            _ if self.role == BindRole::Tool
                && (now.kind(), safe.as_path()) != (self.kind, &self.real) =>
            {
                without(&format!("{named} is something else now"))
            }
            (None, _) => refuse("is missing".into(), "put it back"),
            (_, Some(_)) if safe.as_path() != self.real => {
                let (before, after) = (self.real.display(), now.real.display());
                refuse(format!("led to {before}, and now leads to {after}"), "change it back")
            }
            (Some(is), Some(was)) if is != was => {
                refuse("is another kind of file now".into(), "change it back")
            }
            _ => Ok(BindAction::Mount),
        }
    }
}

/// A bind as it was when the sandbox started.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct MountedBind {
    pub bind: Bind,
    /// The file that its path led to.
    pub file: Option<FileId>,
    /// False if the sandbox may have mounted another file than that.
    #[serde(rename = "sound")]
    pub is_verified: bool,
    /// Whether its path was gone, and an empty one was made for this start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_stand_in: bool,
}

impl MountedBind {
    /// Whether the mount is still current. `now` is the file that its path leads to today.
    pub fn is_unchanged(&self, now: Option<FileId>) -> bool {
        (self.is_verified && self.file == now)
            || self.bind.role == BindRole::Tool
            || (self.bind.role == BindRole::Worktrees && now.is_none())
    }

    /// Whether the guest sees this very file, by its device and inode. Not every runtime shows it the host's numbers.
    pub fn is_confirmed_by(&self, inside: Option<(u64, u64)>) -> bool {
        inside.is_some() && inside == self.file.map(|file| (file.device, file.inode))
    }

    /// Whether the guest certainly sees another file.
    pub fn is_refuted_by(&self, inside: Option<(u64, u64)>) -> bool {
        let both = self.file.zip(inside).filter(|_| !self.bind.hidden);
        both.is_some_and(|(file, (device, inode))| file.device == device && file.inode != inode)
    }
}

/// Whether a name on the path to a mount may have been a link for a moment, while an engine looked it up.
///
/// Each list has the ctimes of the directories on that path, and of the mount's source. To move a
/// name away and back changes both its own time and its parent's.
pub fn may_have_been_swapped(before: &[i128], after: &[i128]) -> bool {
    let changed: Vec<bool> =
        before.iter().zip(after).map(|(before, after)| before != after).collect();
    before.len() != after.len() || changed.windows(2).any(|pair| pair == [true, true])
}
