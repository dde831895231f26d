//! The port for a task's snapshots on the host's disk. Every call blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Result;
use crate::snapshot::catalogue::Catalogue;
use crate::snapshot::root::RootStorage;

/// What a snapshot store is locked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Any number of callers may start from its snapshots at once.
    Read,
    Change,
}

/// The second half of a step, which the caller runs later or never.
pub type Deferred = Box<dyn FnOnce() -> Result<()> + Send>;

/// Opens the store in a directory.
pub trait SnapshotStores<G: ?Sized>: Send + Sync {
    /// Reads the catalogue. That needs no lock, since it is replaced in one step.
    fn catalogue(&self, dir: &Path) -> Result<Catalogue>;
    /// Locks the store. `None` while another caller's lock excludes this one.
    fn try_lock(&self, dir: &Path, access: Access) -> Result<Option<Arc<dyn SnapshotStore<G>>>>;
    /// Deletes the catalogue, which makes garbage of every snapshot in one step.
    fn delete_catalogue(&self, dir: &Path) -> Result<()>;
}

/// One task's snapshots, locked for as long as this lives. A snapshot is known by its id.
pub trait SnapshotStore<G: ?Sized>: Send + Sync {
    fn catalogue(&self) -> Result<Catalogue>;
    /// Replaces the catalogue in one step that outlasts a power cut.
    fn publish(&self, catalogue: &Catalogue) -> Result<()>;
    /// Deletes all that the catalogue does not name.
    fn sweep(&self) -> Result<()>;

    /// Saves the guest's `trees`, sharing what it can with the snapshot `base`. Gives their size, and the sync that must come before publishing.
    fn capture(
        &self,
        id: &str,
        trees: &[String],
        base: Option<&str>,
        guest: &G,
    ) -> Result<(u64, Deferred)>;
    /// Sends the guest all that it needs to put `trees` back, but for those that are `mounted`. Nothing changes until the result is run.
    fn stage(&self, id: &str, trees: &[String], mounted: &[String], guest: &G) -> Result<Deferred>;
    /// Whether two snapshots of the same trees hold the same files.
    fn have_the_same_files(&self, one: &str, other: &str) -> Result<bool>;
    /// Stands in for `sandbox`, which starts from the snapshot, as the earlier side of a comparison of `dir`. It passes on what it cannot answer.
    fn saved_files(&self, id: &str, trees: &[String], dir: &str, sandbox: Box<G>) -> Box<G>;

    /// Saves the extended attributes and holes that an image of the root, stored `how`, lacks.
    fn save_root_attributes(&self, id: &str, how: RootStorage, guest: &G) -> Result<()>;
    /// Has the guest of a sandbox on that image set them again.
    fn restore_root_attributes(&self, id: &str, guest: &G) -> Result<()>;

    /// Where a snapshot has the baseline of its working copy.
    fn baseline_of(&self, id: &str) -> PathBuf;
    /// Adds the task's baseline, which is in `from`, to a snapshot.
    fn save_baseline(&self, id: &str, from: &Path) -> Result<()>;
    /// Replaces the baseline in `to` with a snapshot's.
    fn restore_baseline(&self, id: &str, to: &Path) -> Result<()>;
}
