//! What a sandbox that started from a snapshot remembers of it.

use serde::{Deserialize, Serialize};

use crate::{Notice, NoticeKind};

pub const BEFORE_ROLLBACK: &str = "before-rollback";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub event: Event,
    pub root: Option<SavedRoot>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// To the snapshot of this name.
    RolledBack(String),
    /// From this task.
    Forked(String),
    /// A rollback or a fork was cut off, and what it had replaced was put back.
    Recovered,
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

impl Event {
    /// For all who knew the sandbox that was replaced.
    pub fn notice(&self) -> Notice {
        let what = match self {
            Self::RolledBack(name) if name == BEFORE_ROLLBACK => {
                "the last rollback was undone".into()
            }
            Self::RolledBack(name) => {
                format!("the sandbox was rolled back to the snapshot {name:?}")
            }
            Self::Forked(task) => format!("the sandbox was replaced by a fork of task {task:?}"),
            Self::Recovered => {
                let message = "a rollback or a fork was cut off, so the sandbox's files and shell state were put back as they were before it. Lost: running processes and jobs, and files in /tmp and the other scratch folders";
                return Notice::new(NoticeKind::RolledBack, message);
            }
        };
        let message = format!(
            "{what}. Its files and shell state until then are in the snapshot {BEFORE_ROLLBACK:?}, until the next rollback. Lost: running processes and jobs, and files in /tmp and the other scratch folders"
        );
        Notice::new(NoticeKind::RolledBack, message)
    }
}

pub fn fork_undone() -> Notice {
    let message = "a fork into this task was cut off, and has been undone, so this sandbox has nothing of its source; force a fork to replace it";
    Notice::new(NoticeKind::Recreated, message)
}

/// An image's name says whose it is, so that one that no snapshot has can be found and removed.
pub fn image_name(owner: &str, task: &str, id: &str) -> String {
    format!("{}:{task}-{id}", repository(owner))
}

/// The task and the snapshot's id, if the image is one of `owner`'s.
pub fn parse_image_name<'a>(owner: &str, image: &'a str) -> Option<(&'a str, &'a str)> {
    image.strip_prefix(&repository(owner))?.strip_prefix(':')?.rsplit_once('-')
}

/// Podman would put `localhost` before any other name.
fn repository(owner: &str) -> String {
    format!("localhost/sandbox-snapshots-{owner}")
}
