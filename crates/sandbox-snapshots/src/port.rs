//! This crate as the core's port for snapshot stores.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_domain::Result;
use sandbox_domain::ports::{Access, Deferred, SnapshotStore, SnapshotStores};
use sandbox_domain::snapshot::catalogue::Catalogue;
use sandbox_domain::snapshot::root::RootStorage;
use sandbox_fs::unless_absent;
use sandbox_protocol::snapshots::RootScan;

use crate::saved_files::SavedFiles;
use crate::store::{CATALOGUE, Store, failed, read_catalogue};

type Guest = dyn sandbox_protocol::blocking::BlockingGuest;

/// Snapshot stores on the host's disk.
pub struct DiskStores;

impl SnapshotStores<Guest> for DiskStores {
    fn catalogue(&self, dir: &Path) -> Result<Catalogue> {
        read_catalogue(dir)
    }

    fn try_lock(
        &self,
        dir: &Path,
        access: Access,
    ) -> Result<Option<Arc<dyn SnapshotStore<Guest>>>> {
        Ok(Store::try_lock(dir, access)?.map(|store| Arc::new(SharedStore(Arc::new(store))) as _))
    }

    fn delete_catalogue(&self, dir: &Path) -> Result<()> {
        unless_absent(std::fs::remove_file(dir.join(CATALOGUE)))
            .map(drop)
            .map_err(|error| failed(dir, error))
    }
}

/// A locked store, which a deferred sync keeps locked too.
struct SharedStore(Arc<Store>);

impl SnapshotStore<Guest> for SharedStore {
    fn catalogue(&self) -> Result<Catalogue> {
        self.0.catalogue()
    }

    fn publish(&self, catalogue: &Catalogue) -> Result<()> {
        self.0.publish(catalogue)
    }

    fn sweep(&self) -> Result<()> {
        self.0.sweep()
    }

    fn capture(
        &self,
        id: &str,
        trees: &[String],
        base: Option<&str>,
        guest: &Guest,
    ) -> Result<(u64, Deferred)> {
        let captured = self.0.capture(id, trees, base, guest)?;
        let store = self.0.clone();
        Ok((captured.size, Box::new(move || store.sync_captured(&captured))))
    }

    fn stage(
        &self,
        id: &str,
        trees: &[String],
        mounted: &[String],
        guest: &Guest,
    ) -> Result<Deferred> {
        let staged = self.0.stage(id, trees, mounted, guest)?;
        Ok(Box::new(move || staged.commit()))
    }

    fn have_the_same_files(&self, one: &str, other: &str) -> Result<bool> {
        self.0.have_the_same_files(one, other)
    }

    fn saved_files(
        &self,
        id: &str,
        trees: &[String],
        dir: &str,
        sandbox: Box<Guest>,
    ) -> Box<Guest> {
        Box::new(SavedFiles::new(self.0.clone(), id, trees, dir, sandbox))
    }

    fn save_root_attributes(&self, id: &str, how: RootStorage, guest: &Guest) -> Result<()> {
        let scan = match how {
            RootStorage::Exact => return Ok(()),
            RootStorage::Commit { since, is_overlay } => RootScan { since, is_overlay },
            RootStorage::Flatten => RootScan { since: None, is_overlay: false },
        };
        self.0.save_root_attributes(id, scan, guest)
    }

    fn restore_root_attributes(&self, id: &str, guest: &Guest) -> Result<()> {
        self.0.restore_root_attributes(id, guest)
    }

    fn baseline_of(&self, id: &str) -> PathBuf {
        self.0.baseline_of(id)
    }

    fn save_baseline(&self, id: &str, from: &Path) -> Result<()> {
        self.0.save_baseline(id, from)
    }

    fn restore_baseline(&self, id: &str, to: &Path) -> Result<()> {
        self.0.restore_baseline(id, to)
    }
}
