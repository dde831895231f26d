//! The fake as a store of snapshots. Putting one back takes a step for each file, as it does on a disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_domain::Result;
use sandbox_domain::ports::{Access, Deferred, SnapshotStore, SnapshotStores};
use sandbox_domain::snapshot::catalogue::Catalogue;
use sandbox_domain::snapshot::root::RootStorage;

use crate::guest::{Guest, workspace_of};
use crate::world::Fake;

impl SnapshotStores<Guest> for Fake {
    fn catalogue(&self, dir: &Path) -> Result<Catalogue> {
        Ok(self.world().catalogues.get(dir).cloned().unwrap_or_default())
    }

    fn try_lock(
        &self,
        dir: &Path,
        access: Access,
    ) -> Result<Option<Arc<dyn SnapshotStore<Guest>>>> {
        let locks = &mut self.world().store_locks;
        let mut holders = locks.iter().filter(|(locked, _)| locked == dir);
        if holders.any(|(_, held)| [access, *held].contains(&Access::Change)) {
            return Ok(None);
        }
        locks.push((dir.into(), access));
        Ok(Some(Arc::new(Store { fake: self.clone(), dir: dir.into() })))
    }

    fn delete_catalogue(&self, dir: &Path) -> Result<()> {
        self.step("delete catalogue", |world| drop(world.catalogues.remove(dir)))
    }
}

struct Store {
    fake: Fake,
    dir: PathBuf,
}

impl Drop for Store {
    fn drop(&mut self) {
        let locks = &mut self.fake.world().store_locks;
        if let Some(index) = locks.iter().position(|(locked, _)| *locked == self.dir) {
            locks.remove(index);
        }
    }
}

impl Store {
    fn copy_baseline(&self, from: &Path, to: &Path) -> Result<()> {
        self.fake.step("copy baseline", |world| {
            world.delete(to, |_| false);
            if let Some(marker) = world.markers.get(from).cloned() {
                world.markers.insert(to.into(), marker);
                world.files.insert(to.into(), world.files_in(from));
            }
        })
    }
}

impl SnapshotStore<Guest> for Store {
    fn catalogue(&self) -> Result<Catalogue> {
        self.fake.catalogue(&self.dir)
    }

    fn publish(&self, catalogue: &Catalogue) -> Result<()> {
        self.fake.step("publish", |world| {
            drop(world.catalogues.insert(self.dir.clone(), catalogue.clone()))
        })
    }

    fn sweep(&self) -> Result<()> {
        let catalogue = self.catalogue()?;
        let is_needed = |dir: &Path| {
            let is_in_use = !catalogue.snapshots.is_empty() || catalogue.unfinished.is_some();
            (dir == self.dir && is_in_use)
                || catalogue.in_use().any(|saved| dir.starts_with(self.dir.join(&saved.id)))
        };
        self.fake.step("sweep", |world| world.delete(&self.dir, is_needed))
    }

    fn capture(
        &self,
        id: &str,
        _: &[String],
        _: Option<&str>,
        guest: &Guest,
    ) -> Result<(u64, Deferred)> {
        let workspace = workspace_of(guest)?;
        let files = self.fake.step("capture", |world| world.files_in(&workspace))?;
        let (fake, list) = (self.fake.clone(), self.dir.join(id));
        // Until the sync, the worst case is that nothing is on the disk.
        Ok((0, Box::new(move || fake.step("sync", |world| drop(world.files.insert(list, files))))))
    }

    fn stage(&self, id: &str, _: &[String], _: &[String], guest: &Guest) -> Result<Deferred> {
        let workspace = workspace_of(guest)?;
        let files = self.fake.step("stage", |world| world.files_in(&self.dir.join(id)))?;
        let fake = self.fake.clone();
        Ok(Box::new(move || {
            fake.step("clear workspace", |world| world.files.remove(&workspace))?;
            files.into_iter().try_for_each(|file| {
                fake.step("put file back", |world| {
                    world.files.entry(workspace.clone()).or_default().extend([file])
                })
            })
        }))
    }

    fn have_the_same_files(&self, one: &str, other: &str) -> Result<bool> {
        let world = self.fake.world();
        Ok(world.files_in(&self.dir.join(one)) == world.files_in(&self.dir.join(other)))
    }

    fn saved_files(&self, _: &str, _: &[String], _: &str, sandbox: Box<Guest>) -> Box<Guest> {
        sandbox
    }

    fn save_root_attributes(&self, _: &str, _: RootStorage, _: &Guest) -> Result<()> {
        Ok(())
    }

    fn restore_root_attributes(&self, _: &str, _: &Guest) -> Result<()> {
        Ok(())
    }

    fn baseline_of(&self, id: &str) -> PathBuf {
        self.dir.join(id).join("copy")
    }

    fn save_baseline(&self, id: &str, from: &Path) -> Result<()> {
        self.copy_baseline(from, &self.baseline_of(id))
    }

    fn restore_baseline(&self, id: &str, to: &Path) -> Result<()> {
        self.copy_baseline(&self.baseline_of(id), to)
    }
}
