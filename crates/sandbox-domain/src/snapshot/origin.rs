//! What a sandbox that started from a snapshot remembers of it.

use serde::{Deserialize, Serialize};

use crate::{Notice, NoticeKind};

/// The name of the undo point: the snapshot that a rollback saves of what it replaces.
pub const BEFORE_ROLLBACK: &str = "before-rollback";

/// How a sandbox came from a snapshot. It is part of the sandbox's metadata.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SnapshotOrigin {
    pub event: OriginEvent,
    pub root: Option<SavedRoot>,
    #[serde(default, skip_serializing_if = "Undo::is_saved")]
    pub undo: Undo,
    /// The snapshot's id, if the sandbox is private.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overlay: Option<Overlay>,
}

/// The directories of a sandbox that are an overlay.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Overlay {
    pub dirs: Vec<String>,
    /// The id of the unpacked snapshot beneath them. With none they start empty, in the helper that unpacks it.
    pub lower: Option<String>,
}

/// Why a sandbox started from a snapshot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OriginEvent {
    /// To the snapshot of this name.
    RolledBack(String),
    /// Only this directory was, and all else was kept.
    DirRolledBack { dir: String, name: String },
    /// From this task.
    Forked(String),
    /// A rollback or a fork was cut off, and what it had replaced was put back.
    Recovered,
    /// It needed other mounts, so it was made anew from how it was just then.
    Remounted,
}

/// A sandbox's root, as an image of the engine's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedRoot {
    pub image: String,
    /// The id of the user's image, on which that one is built.
    pub base: String,
    /// Whether `/home` is a part of it, and must not be covered.
    pub has_homes: bool,
}

/// What became of the files and shell state that a rollback or a forced fork replaced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Undo {
    /// They are in the snapshot `before-rollback`.
    #[default]
    Saved,
    /// They were the same as the snapshot's, so there is no undo point.
    Unchanged,
    Discarded,
}

impl Undo {
    fn is_saved(&self) -> bool {
        *self == Self::Saved
    }
}

impl SnapshotOrigin {
    /// The notice for every session of the sandbox that was replaced.
    pub fn notice(&self, has_tmp_on_disk: bool) -> Notice {
        let scratch = if has_tmp_on_disk {
            "the scratch directories, such as /dev/shm"
        } else {
            "/tmp and the other scratch directories"
        };
        let undo = match self.undo {
            Undo::Saved => format!(
                "Its files and shell state until then are in the snapshot {BEFORE_ROLLBACK:?}"
            ),
            Undo::Unchanged => "Nothing had changed, so no undo point was saved".into(),
            Undo::Discarded => "Its files and shell state until then were discarded".into(),
        };
        let what = match &self.event {
            OriginEvent::RolledBack(name) => format!("the sandbox was rolled back to the snapshot {name:?}. {undo}"),
            OriginEvent::DirRolledBack { dir, name } => format!("the sandbox's {dir} was rolled back to the snapshot {name:?}. {undo}"),
            OriginEvent::Forked(task) => format!("the sandbox was replaced by a fork of task {task:?}. {undo}"),
            OriginEvent::Recovered => "a rollback or a fork was cut off, so the sandbox's files and shell state were put back as they were before it".into(),
            OriginEvent::Remounted => {
                let message = format!("the sandbox was made anew with its files and shell state, since it needed other mounts: for `protect_git`, for `hide` or for a program of the host's. Lost: the logs of jobs, and files in {scratch}");
                return Notice::new(NoticeKind::Restarted, message);
            }
        };
        let message = format!("{what}. Lost: running processes and jobs, and files in {scratch}");
        Notice::new(NoticeKind::RolledBack, message)
    }
}

pub fn fork_undone() -> Notice {
    let message = "a fork into this task was cut off, and has been undone, so this sandbox has nothing of its source";
    Notice::new(NoticeKind::Recreated, message).with_hint("fork with {force} to replace it")
}

/// The name of a saved root's image. It says whose that is, so that one that no snapshot has can be found and removed.
pub fn image_name(owner: &str, task: &str, id: &str) -> String {
    format!("{}:{task}-{id}", repository(owner))
}

/// The task and the snapshot's id, if the image is one of `owner`'s.
pub fn parse_image_name<'a>(owner: &str, image: &'a str) -> Option<(&'a str, &'a str)> {
    image.strip_prefix(&repository(owner))?.strip_prefix(':')?.rsplit_once('-')
}

/// The repository of `owner`'s saved roots. It starts with `localhost`, which Podman would put before any other name.
fn repository(owner: &str) -> String {
    format!("localhost/sandbox-snapshots-{owner}")
}
