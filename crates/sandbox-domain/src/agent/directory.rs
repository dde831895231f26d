//! Which directory an agent works on, and the task that is bound to it.
//!
//! The agent starts in the subdirectory that the caller is in. The task is named after the directory, as `app`, or
//! `app-2` if that is taken. The binding is to a path, and a start that names its task binds nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::settings::{CwdMount, Given};
use crate::state::identity::{Identity, Name, digest, readable};
use crate::state::record::CreationMetadata;
use crate::state::versioned;
use crate::working_copy::incoming::holds_home;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

const FORMAT: u32 = 1;
/// The directory in `state_dir` with a link to each [`Binding`]. The link of a task that was purged leads nowhere.
pub const BINDINGS: &str = "agents/bound-1";
/// The files in a task's directory.
pub const BINDING_FILE: &str = "binding.json";
pub const MEMORY_FILE: &str = "agent.json";

/// In `dir` and below, a command that names no task means this one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub dir: PathBuf,
    pub task: Name,
}

impl Binding {
    /// The name of the link for `dir`, among the tasks of this identity's profile.
    pub fn link_name(identity: &Identity, dir: &Path) -> String {
        let profile = Identity { task: Name::default(), ..identity.clone() }.hash();
        digest(&[profile.as_bytes(), dir.as_os_str().as_encoded_bytes()])
    }

    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(FORMAT, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        versioned::decode(FORMAT, "the binding of a directory to its task", bytes)
    }
}

/// What a task remembers of the agents that were started in it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentMemory {
    pub has_offered_public: bool,
    /// For each agent, the user's files that its last start copied, as paths in the home.
    pub copied: BTreeMap<String, BTreeSet<String>>,
}

impl AgentMemory {
    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(FORMAT, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(versioned::decode(FORMAT, "the task's memory of its agents", bytes)?.unwrap_or_default())
    }
}

/// The directory of an agent that is started `here`: the nearest at or above it that `is_a_project`, or else itself.
/// A repository around the user's `home` does not count.
pub fn project<'a>(
    here: &'a Path,
    home: Option<&Path>,
    is_a_project: impl Fn(&Path) -> bool,
) -> &'a Path {
    here.ancestors()
        .take_while(|dir| !holds_home(dir, home))
        .find(|dir| is_a_project(dir))
        .unwrap_or(here)
}

/// Whether the agent works in a mount of its directory. `given` are the caller's settings, and `existing` the task's sandbox.
pub fn is_mounted(given: &Given, existing: Option<&CreationMetadata>) -> bool {
    let is_on = |setting: &Option<CwdMount>| setting.as_ref().map(|it| it.dir().is_some());
    let inherited = || {
        existing
            .and_then(|it| is_on(&it.choices.given.mount_cwd))
            .filter(|_| is_on(&given.copy_cwd) != Some(true))
    };
    is_on(&given.mount_cwd).or_else(inherited).unwrap_or(false)
}

/// The switches that an agent's start implies, beneath the caller's own. A task that has its directory keeps those that it has.
pub fn implied_settings(
    given: &Given,
    existing: Option<&CreationMetadata>,
) -> Vec<(&'static str, bool)> {
    let is_mounted = is_mounted(given, existing);
    let has_it = |metadata: &CreationMetadata| {
        if is_mounted {
            metadata.effective().mount_cwd.dir().is_some()
        } else {
            metadata.copied_dir().is_some()
        }
    };
    let mut implied = Vec::new();
    if !existing.is_some_and(has_it) {
        implied = vec![
            ("copy_cwd", !is_mounted),
            ("mount_cwd", is_mounted),
            ("hide_credentials", is_mounted),
        ];
    }
    if existing.is_none() && given.image.is_none() {
        implied.push(("host_tools", true));
    }
    implied
}

/// The names for the task of `dir`, in the order in which they are tried.
pub fn task_names(dir: &Path) -> impl Iterator<Item = Name> {
    let base = readable(&dir.file_name().unwrap_or_default().to_string_lossy());
    let base = base.trim_start_matches('-').to_owned();
    let names = (1..)
        .map(move |number| if number == 1 { base.clone() } else { format!("{base}-{number}") });
    // Commands elsewhere mean `default`.
    names.filter_map(|name| name.parse().ok()).filter(|name| *name != Name::default())
}

/// The error of the sync at an agent's start, which has no way to leave the sync out.
pub fn sync_failed(error: Error) -> Error {
    if error.kind() != ErrorKind::Conflict {
        return error;
    }
    error.with_hint(
        "{sync markers} writes both versions into the sandbox's files, for the agent to merge",
    )
}

/// The notice for a start from `here`, if the task that the caller named has another directory.
pub fn elsewhere(dir: &Path, here: &Path) -> Option<Notice> {
    let message = || format!("the task works on {}, and not on this directory", dir.display());
    (!here.starts_with(dir)).then(|| Notice::new(NoticeKind::SettingIgnored, message()))
}
