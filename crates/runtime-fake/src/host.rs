//! The fake as a host: records, locks and a clock, with no files.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::{
    FileId, PathKind, PathLookup, PathTrace, SafePath, Symlink,
};
use sandbox_domain::ports::{Edit, Host, HostPaths, Lock, Records};
use sandbox_domain::state::record::{TOMBSTONE, is_a_record};

use crate::Fake;

#[async_trait]
impl Records for Fake {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.call("load", |world| Ok(world.records.get(name).cloned())).await
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        self.call("save", |world| Ok(world.records.insert(name.into(), record.into())))
            .await
            .map(drop)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.call("delete", |world| Ok(world.records.remove(name))).await.map(drop)
    }
}

struct Held(Fake, String);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.world().locks.remove(&self.1);
    }
}

#[async_trait]
impl Host for Fake {
    fn now(&self) -> u64 {
        self.world().now()
    }

    fn token(&self) -> String {
        format!("{:012x}", self.world().next())
    }

    fn user(&self) -> Option<(u32, u32)> {
        None
    }

    fn state_dir(&self) -> &Path {
        Path::new("/state")
    }

    fn guest(&self, _: Option<&SafePath>) -> Result<Cow<'static, [u8]>> {
        Ok(Cow::default())
    }

    fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let free = self.world().locks.insert(name.into());
        Ok(free.then(|| Box::new(Held(self.clone(), name.into())) as Lock))
    }

    fn all_records(&self) -> Result<Vec<(String, Vec<u8>)>> {
        Ok(self.world().records.clone().into_iter().filter(|(name, _)| is_a_record(name)).collect())
    }

    fn all_tombstones(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let records = self.world().records.clone().into_iter();
        Ok(records
            .filter_map(|(name, record)| Some((name.strip_suffix(TOMBSTONE)?.into(), record)))
            .collect())
    }

    fn load_state(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.world().states.get(name).cloned())
    }

    fn change_state(&self, name: &str, edit: Edit<'_>) -> Result<()> {
        let mut world = self.world();
        if let Some(state) = edit(world.states.get(name).cloned()) {
            world.states.insert(name.into(), state);
        }
        Ok(())
    }

    fn delete_state(&self, name: &str) -> Result<()> {
        self.world().states.remove(name);
        Ok(())
    }

    fn make_durable_dir(&self, path: &Path) -> Result<()> {
        let mut world = self.world();
        let file = FileId { device: 0, inode: world.next(), born: 1 };
        for dir in path.ancestors().take(2) {
            world.dirs.entry(dir.into()).or_insert(file);
        }
        Ok(())
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()> {
        let dirs = &mut self.world().dirs;
        let moved = dirs.remove(from);
        dirs.extend(moved.map(|file| (to.into(), file)));
        Ok(())
    }

    async fn delete_dir(&self, path: &Path) -> Result<bool> {
        self.world().dirs.retain(|dir, _| !dir.starts_with(path));
        self.world().histories.retain(|dir, _| !dir.starts_with(path));
        Ok(true)
    }

    fn add_to_history(&self, dir: &Path, line: &str) -> Result<()> {
        self.make_durable_dir(dir)?;
        self.world().histories.entry(dir.into()).or_default().extend([line, "\n"]);
        Ok(())
    }

    fn history(&self, dir: &Path) -> Result<Vec<u8>> {
        Ok(self.world().histories.get(dir).cloned().unwrap_or_default().into())
    }

    async fn size_of(&self, dir: &Path) -> Option<u64> {
        self.world().dirs.contains_key(dir).then_some(0)
    }

    fn cgroup_of(&self, _: &str) -> Option<(&Path, String)> {
        None
    }
}

/// Its only paths are the durable directories, which are always empty.
impl HostPaths for Fake {
    fn trace(&self, path: &Path) -> Result<PathTrace> {
        let found = self
            .identify(path)?
            .map_or(PathLookup::Nothing, |file| PathLookup::Some(PathKind::Directory, file));
        Ok(PathTrace { named: path.into(), real: path.into(), found, links: Vec::new() })
    }

    fn identify(&self, path: &Path) -> Result<Option<FileId>> {
        let state_dir =
            (path == self.state_dir()).then_some(FileId { device: 0, inode: 0, born: 1 });
        Ok(self.world().dirs.get(path).copied().or(state_dir))
    }

    fn times_of_change(&self, _: &Path) -> Result<Vec<i128>> {
        Ok(Vec::new())
    }

    fn mount_points(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn is_empty(&self, _: &Path) -> Result<bool> {
        Ok(true)
    }

    fn owner(&self, _: &Path) -> Option<u32> {
        None
    }

    fn read_small(&self, _: &Path) -> Option<Vec<u8>> {
        None
    }

    fn write_small(&self, _: &SafePath, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn make_empty(&self, _: &Path, _: PathKind) -> Result<()> {
        Ok(())
    }

    fn note_writable(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn note_trusted(&self, _: &Symlink) -> Result<()> {
        Ok(())
    }

    fn point_stand_in(&self, _: &Path, _: Option<&Path>, _: PathKind) -> Result<()> {
        Ok(())
    }
}
