//! The marker of a task's copy, which decides whether the directory must be copied before a sandbox is used.
//!
//! A workspace that has other files is never copied over.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::InnerPath;
use crate::mounts::directories::{WORKSPACE, task_dir};
use crate::settings::{CwdMount, Effective};
use crate::state::versioned;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

const FORMAT: u32 = 1;
/// The name of the marker's file, which is beside the baseline's.
pub const MARKER: &str = "marker.json";
/// The baseline's files: its contents, the document that says which of them count, and what format 1 has in its place.
pub const OBJECTS: &str = "objects";
pub const BASELINE: &str = "baseline.json";
pub const JOURNAL: &str = "journal";

/// What the host remembers of a task's copy. It is small, since every call reads it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CopyMarker {
    #[serde(rename = "folder")]
    pub dir: PathBuf,
    /// The sandbox that the copy was last seen in, and its boot.
    pub incarnation: String,
    pub boot: String,
    /// False from the start of a copy until its end.
    pub is_whole: bool,
    /// The git directories in it that have another name than `.git`.
    #[serde(rename = "git_folders")]
    pub git_dirs: Vec<String>,
    /// Where the directory is now, if the user has moved it and said so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<PathBuf>,
}

/// What must happen to the workspace before a command runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CopyStep {
    /// The copy is still there, so only its marker changes.
    Keep,
    Copy,
    /// A copy into this very sandbox was cut off, and no command can have run since.
    ClearAndCopy,
    /// The workspace has files that no copy from this host explains, and the caller asked for none.
    UseAsItIs,
}

impl CopyMarker {
    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(FORMAT, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        versioned::decode(FORMAT, "the record of the task's copy", bytes)
    }

    /// Where the user's directory is.
    pub fn place(&self) -> &Path {
        self.moved_to.as_ref().unwrap_or(&self.dir)
    }

    fn is_a_copy_of(&self, dir: &Path) -> bool {
        self.is_whole && (self.dir == dir || self.place() == dir)
    }

    pub fn is_current(&self, other: &Self) -> bool {
        self.is_whole && (&self.dir, &self.boot) == (&other.dir, &other.boot)
    }

    /// Refuses settings that would copy another directory over this copy. It comes first, so a refusal leaves the task as it was.
    pub fn check_successor(&self, settings: &Effective) -> Result<()> {
        match settings.copy_cwd.dir() {
            Some(dir) if settings.persistent && self.is_whole && !self.is_a_copy_of(dir) => {
                Err(cannot_copy(dir, &format!("it holds a copy of {}", self.dir.display())))
            }
            _ => Ok(()),
        }
    }

    /// Decides the step from the `last` marker to `self`, the one that is wanted now. A workspace that was lost is always empty,
    /// and must be copied anew: to `apply`, it would look as if every file had been deleted.
    pub fn step(
        &self,
        last: Option<&Self>,
        is_empty: bool,
        was_asked_for: bool,
    ) -> Result<CopyStep> {
        let message = match last {
            Some(last) if last.is_current(self) => return Ok(CopyStep::Keep),
            _ if is_empty => return Ok(CopyStep::Copy),
            Some(last) if last.is_a_copy_of(&self.dir) => return Ok(CopyStep::Keep),
            Some(last) if !last.is_whole && last.incarnation == self.incarnation => {
                return Ok(CopyStep::ClearAndCopy);
            }
            None if !was_asked_for => return Ok(CopyStep::UseAsItIs),
            Some(last) if last.is_whole => format!("it holds a copy of {}", last.dir.display()),
            Some(_) => "it holds a copy that was cut off".into(),
            None => "it has files already".into(),
        };
        Err(cannot_copy(&self.dir, &message))
    }
}

/// The mounts inside a directory of the sandbox's. They are no part of it.
pub fn mounts_inside(settings: &Effective, dir: &str) -> Vec<InnerPath> {
    let inner = |target: &str| InnerPath::new(target.strip_prefix(dir)?.strip_prefix('/')?);
    settings.mount_targets().filter_map(inner).collect()
}

/// Refuses `copy_cwd` with a mounted workspace, where the copy would overwrite the very files that it is meant to spare.
pub fn check_settings(settings: &Effective) -> Result<()> {
    let is_mounted = settings.mount_targets().any(|target| target == WORKSPACE);
    if settings.copy_cwd != CwdMount::Off && is_mounted {
        return Err(Error::invalid(
            format!("`copy_cwd` needs {WORKSPACE} for itself, but something is mounted there"),
            "use {set mount_cwd=false}, and mount volumes elsewhere",
        ));
    }
    Ok(())
}

/// The directory with a task's marker and baseline. `task` is the name of its long-lived sandbox.
pub fn store_of(state_dir: &Path, task: &str) -> PathBuf {
    task_dir(state_dir, task).join("copy")
}

fn cannot_copy(dir: &Path, why: &str) -> Error {
    let hint = "leave out {set copy_cwd} to use the task as it is, or use another task; {purge} deletes this one's files";
    Error::invalid(format!("cannot copy {} to this task's {WORKSPACE}: {why}", dir.display()), hint)
}

pub fn copied_again(dir: &Path) -> Notice {
    let message = format!("{WORKSPACE} was empty, so {} was copied to it again", dir.display());
    Notice::new(NoticeKind::Copied, message)
}

/// The error for a `diff` or an `apply` on a task that has no copy.
pub fn no_copy() -> Error {
    let message = format!("this task's {WORKSPACE} is not a copy that was made from this machine");
    Error::invalid(
        message,
        "start a task with {set copy_cwd}; if this one had a copy before, that and {recreate} bring it back",
    )
}

/// The error for a call that needs the user's directory, which is no longer at `dir`.
pub fn directory_is_gone(dir: &Path) -> Error {
    let message =
        format!("the directory {}, which the workspace is a copy of, is gone", dir.display());
    Error::new(ErrorKind::NotFound, message, "if you have moved it, say where with {apply to}")
}
