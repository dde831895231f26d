//! The fake as a host: records, locks, directories and a clock, all in memory.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::mounts::host_paths::{
    FileId, PathKind, PathLookup, PathTrace, SafePath, Symlink,
};
use sandbox_domain::ports::{
    Directories, Documents, Edit, HostPaths, Listener, Lock, LockWait, Locks, Logs, Machine,
    Packer, PathLedger, Records, Transfer, Transfers,
};
use sandbox_domain::repository::guard::Guard;
use sandbox_domain::state::record::{TOMBSTONE, is_a_record};
use sandbox_domain::{Error, Result};

use crate::guest::ONLY_COMMANDS;
use crate::world::Fake;

#[async_trait]
impl Records for Fake {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.call("load", |world| world.records.get(name).cloned()).await
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        self.call("save", |world| drop(world.records.insert(name.into(), record.into()))).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.call("delete", |world| drop(world.records.remove(name))).await
    }
}

struct HeldLock(Fake, String);

impl Drop for HeldLock {
    fn drop(&mut self) {
        self.0.world().locks.remove(&self.1);
    }
}

impl Machine for Fake {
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

    fn cgroup_usage(&self, _: &str) -> [Option<u64>; 3] {
        [None; 3]
    }
}

impl Locks for Fake {
    fn begin_wait(&self, _: &Path, timeout: Duration) -> LockWait {
        Box::new(
            move |waited| if waited < timeout { Ok(()) } else { Err("it stays locked".into()) },
        )
    }

    fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let free = self.world().locks.insert(name.into());
        Ok(free.then(|| Box::new(HeldLock(self.clone(), name.into())) as Lock))
    }
}

impl Documents for Fake {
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
        self.step("change state", |world| {
            if let Some(state) = edit(world.states.get(name).cloned()) {
                world.states.insert(name.into(), state);
            }
        })
    }

    fn delete_state(&self, name: &str) -> Result<()> {
        self.step("delete state", |world| drop(world.states.remove(name)))
    }

    fn note_use(&self, name: &str) {
        let now = self.now();
        self.world().last_uses.insert(name.into(), now);
    }

    fn last_use(&self, name: &str) -> Option<u64> {
        self.world().last_uses.get(name).copied()
    }

    fn private_names(&self) -> Vec<String> {
        self.world().private.keys().cloned().collect()
    }

    fn load_private(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.world().private.get(name).cloned())
    }

    fn save_private(&self, name: &str, content: Option<&[u8]>) -> Result<()> {
        self.step("save private", |world| match content {
            Some(content) => drop(world.private.insert(name.into(), content.into())),
            None => drop(world.private.remove(name)),
        })
    }

    fn load_cached(&self, _: &Path) -> Option<Vec<u8>> {
        None
    }

    fn save_cached(&self, _: &Path, _: &[u8]) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Directories for Fake {
    fn make_durable_dir(&self, path: &Path) -> Result<()> {
        self.step("make directory", |world| world.make_dir(path))
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()> {
        let dirs = &mut self.world().dirs;
        if let Some(file) = dirs.remove(from) {
            dirs.insert(to.into(), file);
        }
        Ok(())
    }

    async fn delete_dir(&self, path: &Path) -> Result<bool> {
        self.step("delete directory", |world| world.delete(path, |_| false)).map(|()| true)
    }

    fn delete_if_empty(&self, _: &Path) {}

    fn is_empty(&self, dir: &Path) -> Result<bool> {
        Ok(self.world().files_in(dir).is_empty())
    }

    fn task_dirs(&self) -> Vec<String> {
        let (world, tasks) = (self.world(), task_dir(self.state_dir(), ""));
        let dirs = world.dirs.keys().filter(|dir| dir.parent() == Some(&tasks));
        dirs.filter_map(|dir| Some(dir.file_name()?.to_str()?.into())).collect()
    }

    async fn size_of(&self, dir: &Path) -> Option<u64> {
        self.world().dirs.contains_key(dir).then_some(0)
    }
}

impl Logs for Fake {
    fn add_to_history(&self, dir: &Path, line: &str) -> Result<()> {
        self.make_durable_dir(dir)?;
        self.world().histories.entry(dir.into()).or_default().extend([line, "\n"]);
        Ok(())
    }

    fn history(&self, dir: &Path) -> Result<Vec<u8>> {
        Ok(self.world().histories.get(dir).cloned().unwrap_or_default().into())
    }

    fn connections(&self, _: &Path, _: bool) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }
}

impl Transfers for Fake {
    fn open_tree(&self, _: &SafePath, _: &Path) -> Result<Packer> {
        Err(no_files())
    }

    fn unpack_tree(
        &self,
        _: &mut dyn io::BufRead,
        _: &Path,
        _: &OsStr,
        _: bool,
        _: Guard<'_>,
    ) -> Result<Transfer> {
        Err(no_files())
    }

    fn listen(&self, _: u16, _: u32) -> io::Result<Box<dyn Listener>> {
        Err(io::Error::other("the fake runtime has no ports"))
    }
}

fn no_files() -> Error {
    Error::unsupported(ONLY_COMMANDS, "use a real runtime")
}

impl PathLedger for Fake {
    fn note_writable(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn note_trusted(&self, _: &Symlink) -> Result<()> {
        Ok(())
    }
}

/// Its only paths are directories.
impl HostPaths for Fake {
    fn absolute(&self, path: &Path) -> Result<PathBuf> {
        Ok(path.into())
    }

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

    fn change_times(&self, _: &Path) -> Result<Vec<i128>> {
        Ok(Vec::new())
    }

    fn mount_points(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    fn owner(&self, _: &Path) -> Option<u32> {
        None
    }

    fn read_small(&self, _: &Path) -> Option<Vec<u8>> {
        None
    }

    fn program_start(&self, _: &Path) -> Option<Vec<u8>> {
        None
    }

    fn names_in(&self, _: &Path) -> Vec<String> {
        Vec::new()
    }

    fn write_small(&self, _: &SafePath, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn make_empty(&self, _: &Path, _: PathKind) -> Result<()> {
        Ok(())
    }

    fn delete_empty(&self, _: &Path) {}

    fn point_link(&self, _: &Path, _: Option<&Path>, _: PathKind) -> Result<()> {
        Ok(())
    }
}
