//! A task's snapshots. It is one document, so replacing it makes or ends a change in one step.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::origin::{BEFORE_ROLLBACK, SavedRoot, Undo};
use crate::mounts::directories::task_dir;
use crate::state::identity::{Identity, Name};
use crate::state::record::Record;
use crate::state::versioned;
use crate::{Error, ErrorKind, Result};

const FORMAT: u32 = 1;

/// The directory of a task's snapshot store. `task` is the name of its long-lived sandbox.
pub fn store_of(state_dir: &Path, task: &str) -> PathBuf {
    task_dir(state_dir, task).join("snapshots")
}

/// One snapshot, as the catalogue lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedSnapshot {
    pub name: Name,
    /// A random id, for which its files are named.
    pub id: String,
    /// When it was taken, in milliseconds since 1970.
    pub created: u64,
    /// The bytes of all that it holds, some of which other snapshots may hold too.
    pub size: u64,
    /// The sandbox that it was taken of.
    pub record: Record,
    /// The directories that are stored on the host.
    pub trees: Vec<String>,
    pub root: Option<SavedRoot>,
}

/// The list of a task's snapshots, and the change to the task that is under way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalogue {
    /// The snapshots, oldest first.
    pub snapshots: Vec<SavedSnapshot>,
    /// The id of the one that the task's files were last the same as.
    pub base: Option<String>,
    pub unfinished: Option<PendingChange>,
}

/// A change that has begun. Whoever has the task's lock and finds one must undo it, or finish it if it has no way back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PendingChange {
    /// The task is being made, so nothing of it counts yet.
    Fork(Identity),
    /// The sandbox is being replaced. This is how it was.
    Replacement(Box<SavedSnapshot>),
    /// The sandbox is being replaced by one from `snapshot`, and nothing was saved of it.
    Discard { replaced: Box<Record>, snapshot: Box<SavedSnapshot> },
}

impl Catalogue {
    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(FORMAT, self)
    }

    /// Reads a catalogue. `None` if it is damaged, an error if it is from a newer release.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let catalogue: Option<Self> =
            versioned::decode(FORMAT, "the list of the task's snapshots", bytes)?;
        let is_plain =
            |saved: &SavedSnapshot| saved.id.bytes().all(|byte| byte.is_ascii_hexdigit());
        Ok(catalogue.filter(|catalogue| catalogue.in_use().all(is_plain)))
    }

    pub fn named(&self, name: &Name) -> Result<&SavedSnapshot> {
        self.snapshots.iter().find(|saved| saved.name == *name).ok_or_else(|| {
            let message = format!("the task has no snapshot {:?}", name.as_str());
            Error::new(ErrorKind::NotFound, message, "{snapshots} lists those there are")
        })
    }

    /// Refuses a name that a snapshot has already, unless `force` allows replacing that.
    pub fn check_free(&self, name: &Name, force: bool) -> Result<()> {
        if force || self.named(name).is_err() {
            return Ok(());
        }
        let message = format!("the task has a snapshot {:?} already", name.as_str());
        let hint = "choose another name, or use {force} to replace it";
        Err(Error::new(ErrorKind::AlreadyExists, message, hint))
    }

    /// The snapshots whose files and images must stay: those that are listed, and the one that a pending change needs.
    pub fn in_use(&self) -> impl DoubleEndedIterator<Item = &SavedSnapshot> {
        let needed = match &self.unfinished {
            Some(
                PendingChange::Replacement(snapshot) | PendingChange::Discard { snapshot, .. },
            ) => Some(&**snapshot),
            _ => None,
        };
        self.snapshots.iter().chain(needed)
    }

    /// The one that a new snapshot of these trees need only store the differences from.
    pub fn base_for(&self, trees: &[String]) -> Option<&SavedSnapshot> {
        self.snapshots
            .iter()
            .find(|saved| Some(&saved.id) == self.base.as_ref() && saved.trees == trees)
    }

    /// Adds a snapshot, in place of any of its name, and makes it the base.
    pub fn add(&mut self, saved: SavedSnapshot) {
        self.remove(&saved.name);
        self.base = Some(saved.id.clone());
        self.snapshots.push(saved);
    }

    pub fn remove(&mut self, name: &Name) {
        self.snapshots.retain(|saved| saved.name != *name);
    }

    /// Ends the pending change: the task is now as the snapshot with the id `restored` has it.
    ///
    /// The sandbox that was replaced may have lied about its files, so its snapshot is never the base.
    pub fn finish(&mut self, restored: &str, undo: Undo) {
        if let Some(PendingChange::Replacement(before)) = self.unfinished.take()
            && undo == Undo::Saved
        {
            self.number_undo_point();
            self.add(*before);
        }
        self.base = Some(restored.into());
    }

    /// Renames `before-rollback` to `before-rollback-N`, where a later one has a higher number.
    fn number_undo_point(&mut self) {
        let number = |saved: &SavedSnapshot| {
            let suffix = saved.name.as_str().strip_prefix(BEFORE_ROLLBACK)?;
            suffix.strip_prefix('-')?.parse::<u32>().ok()
        };
        let last = self.snapshots.iter().filter_map(number).max().map_or(0, u64::from);
        let mut names =
            (last + 1..).filter_map(|next| format!("{BEFORE_ROLLBACK}-{next}").parse().ok());
        let free = names.find(|name| self.named(name).is_err());
        let newest = self.snapshots.iter_mut().find(|saved| saved.name == before_rollback());
        if let (Some(newest), Some(free)) = (newest, free) {
            newest.name = free;
        }
    }
}

pub fn before_rollback() -> Name {
    BEFORE_ROLLBACK.parse().unwrap_or_default()
}
