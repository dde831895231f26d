//! The host's paths that a sandbox depends on, and what to do when one is no longer what it was.
//!
//! A runtime looks each path up again at every start, and then holds on to the file that it found,
//! whatever the path comes to name. So each is checked before a start, and again before each command.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::host_paths::{FileId, PathKind, PathTrace, PathUse};
use crate::runtime::instance::HostMount;
use crate::state::identity::digest;
use crate::{Error, Notice, NoticeKind, Result};

/// What `protect_git` makes read-only in a `.git` directory.
pub(crate) const PROTECTED_IN_GIT: [&str; 3] = ["config", "config.worktree", "hooks"];

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BindRole {
    Writable,
    ReadOnly,
    /// Read-only, and a sandbox can start without it.
    Optional,
    Durable,
    /// It keeps a repository's hooks or config from being changed.
    Git,
    /// It keeps a repository's list of worktrees from being pruned. Git deletes that directory when it is empty.
    Worktrees,
    /// It keeps our own settings or state from being changed.
    Guard,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    pub target: String,
    pub role: BindRole,
    /// As the user wrote it.
    pub named: PathBuf,
    pub real: PathBuf,
    /// `None` where a stamp is too old to say. `real` may then have links in it.
    pub kind: Option<PathKind>,
    /// Something empty is mounted over it, and it is not itself mounted.
    pub hidden: bool,
}

/// What a start does about one bind.
#[derive(Debug, PartialEq)]
pub enum BindAction {
    Mount,
    /// A durable directory is not there, and is made.
    Make,
    /// A plain directory is not there, and is made.
    MakeEmpty,
    DoWithout(Notice),
}

impl Bind {
    /// From what the engine says of a sandbox whose stamp lists no binds.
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

    /// An engine cannot leave a mount out. For one that is optional it is given this link, which each
    /// start points at the source or at something empty.
    pub fn stand_in(&self, state_dir: &Path) -> Option<PathBuf> {
        let name = digest(&[b"optional", self.real.as_os_str().as_encoded_bytes()]);
        (self.role == BindRole::Optional).then(|| state_dir.join("links").join(name))
    }

    /// `now` is where its name leads today. An error keeps the sandbox from starting, and costs nothing else.
    pub fn at_start(&self, now: &PathTrace, state_dir: &Path) -> Result<BindAction> {
        let (named, target) = (self.named.display(), &self.target);
        let without = |why: &str| {
            let message = format!("{why}, so {target} is left empty until that is fixed");
            Ok(BindAction::DoWithout(Notice::new(NoticeKind::NotMounted, message)))
        };
        let refuse = |what: String, remedy: &str| {
            let message = format!("{named}, which the sandbox has at {target}, {what}");
            let recreate = "use {recreate} for a sandbox with the mounts as they are now";
            Err(Error::invalid(message, format!("{remedy}, or {recreate}")))
        };
        match (self.role, now.kind()) {
            _ if self.hidden && self.kind != Some(PathKind::File) => return Ok(BindAction::Mount),
            (BindRole::Durable, None) => return Ok(BindAction::Make),
            (BindRole::Durable, Some(_)) => return Ok(BindAction::Mount),
            _ => {}
        }
        let safe = match now.vet(PathUse::Mount, state_dir) {
            Err(error) if self.role == BindRole::Optional => return without(error.message()),
            safe => safe?,
        };
        match (now.kind(), self.kind) {
            (None, _) if self.role == BindRole::Optional => without(&format!("{named} is missing")),
            (None, _) if self.role == BindRole::Worktrees && safe.as_path() == self.real => {
                Ok(BindAction::MakeEmpty)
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
    /// What its name led to.
    pub file: Option<FileId>,
    /// False if the sandbox may have something else there.
    pub sound: bool,
}

impl MountedBind {
    /// `now` is what its name leads to today.
    pub fn holds(&self, now: Option<FileId>) -> bool {
        (self.sound && self.file == now) || (self.bind.role == BindRole::Worktrees && now.is_none())
    }

    /// Whether the guest sees this very file. Not every runtime shows it the host's own numbers.
    pub fn is_confirmed_by(&self, inside: Option<(u64, u64)>) -> bool {
        inside.is_some() && inside == self.file.map(|file| (file.device, file.inode))
    }

    /// Whether the guest certainly sees another.
    pub fn is_refuted_by(&self, inside: Option<(u64, u64)>) -> bool {
        let both = self.file.zip(inside).filter(|_| !self.bind.hidden);
        both.is_some_and(|(file, (device, inode))| file.device == device && file.inode != inode)
    }
}

/// Whether a name on the way to a mount may have been a link for a moment, while an engine looked it up.
///
/// Each list has the times of change of the directories on that way, and of the mount's source. To move a
/// name aside and back changes both its own time and its parent's.
pub fn may_have_been_swapped(before: &[i128], after: &[i128]) -> bool {
    let changed: Vec<bool> =
        before.iter().zip(after).map(|(before, after)| before != after).collect();
    before.len() != after.len() || changed.windows(2).any(|pair| pair == [true, true])
}

/// Whether every repository that is a writable mount has its hooks and config protected, if there is one.
///
/// `look` gives what a path names today.
pub fn git_is_protected(
    mounted: &[MountedBind],
    look: impl Fn(&Path) -> Option<FileId>,
) -> Option<bool> {
    let with_role = |role| mounted.iter().filter(move |mounted| mounted.bind.role == role);
    let mut gits = with_role(BindRole::Writable)
        .map(|root| root.bind.real.join(".git"))
        .filter(|git| look(git).is_some())
        .peekable();
    gits.peek()?;
    let is_covered = |path: &Path| with_role(BindRole::Git).any(|guard| guard.bind.real == path);
    let parts_are_covered = |git: &Path| {
        PROTECTED_IN_GIT
            .iter()
            .map(|part| git.join(part))
            .all(|part| look(&part).is_none() || is_covered(&part))
    };
    let all_hold = with_role(BindRole::Git).all(|guard| guard.holds(look(&guard.bind.named)));
    Some(all_hold && gits.all(|git| is_covered(&git) && parts_are_covered(&git)))
}
