//! Records, task states and caches: the small files in the state directory.

use std::fs::{self, DirEntry, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::mounts::directories::PRIVATE;
use sandbox_domain::ports::{Directories, Documents, Edit, Records};
use sandbox_domain::state::record::{TOMBSTONE, is_a_record};
use sandbox_fs::{Durability, FileLock, LockMode, unless_absent, write_atomic};

use super::state_dir::{LocalHost, failed};

const RECORDS: &str = "records";
const STATES: &str = "states";
/// How long to wait for the states' lock. A change takes microseconds, so a holder that takes this long has been suspended.
const STATES_LOCK_TIMEOUT: Duration = Duration::from_secs(2);

impl LocalHost {
    fn document_path(&self, dir: &str, name: &str) -> PathBuf {
        self.state_dir.join(dir).join(format!("{name}.json"))
    }

    fn read(&self, dir: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.document_path(dir, name);
        let bytes = unless_absent(fs::read(&path)).map_err(|error| failed(&path, error))?;
        // It chooses mounts, so one that another user could have planted is not used.
        if bytes.is_some() {
            self.private_dir(dir)?;
        }
        Ok(bytes)
    }

    /// Reads each document in `records` for whose name `task_in` gives a task, and pairs it with that task.
    fn records_by_task(&self, task_in: fn(&str) -> Option<&str>) -> Result<Vec<(String, Vec<u8>)>> {
        let dir = self.state_dir.join(RECORDS);
        let files = fs::read_dir(&dir).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()
        });
        let files = unless_absent(files).map_err(|error| failed(&dir, error))?.unwrap_or_default();
        let mut found = Vec::new();
        for name in files.iter().filter_map(|file| file.to_str()?.strip_suffix(".json")) {
            if let Some(task) = task_in(name) {
                found.extend(self.read(RECORDS, name)?.map(|bytes| (task.into(), bytes)));
            }
        }
        Ok(found)
    }

    /// Replaces a document in one step. A lock is held, so the temporary name is not contended.
    fn write(&self, dir: &str, name: &str, content: &[u8], durability: Durability) -> Result<()> {
        let is_first = durability == Durability::Synced && !self.state_dir.join(dir).exists();
        let dir_path = self.private_dir(dir)?;
        if is_first {
            sandbox_fs::sync_parents(&dir_path).map_err(|error| failed(&dir_path, error))?;
        }
        let path = self.document_path(dir, name);
        write_atomic(&path, content, durability).map_err(|error| failed(&path, error))
    }

    /// Deletes a document. False if there was none.
    fn remove(&self, dir: &str, name: &str) -> Result<bool> {
        let path = self.document_path(dir, name);
        let removed = unless_absent(sandbox_fs::remove_written(&path))
            .map_err(|error| failed(&path, error))?;
        Ok(removed.is_some())
    }

    /// Locks every task's state, or goes on without the lock after the timeout. The directory itself is locked, which works on a full disk too.
    fn lock_states(&self) -> Result<Option<FileLock>> {
        Ok(FileLock::acquire(&self.private_dir(STATES)?, LockMode::Exclusive, STATES_LOCK_TIMEOUT)
            .ok())
    }
}

#[async_trait]
impl Records for LocalHost {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(RECORDS, name)
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        self.write(RECORDS, name, record, Durability::Synced)
    }

    async fn delete(&self, name: &str) -> Result<()> {
        // Rules that came back after a power cut would open the network again.
        if self.remove(RECORDS, name)? {
            let dir = self.state_dir.join(RECORDS);
            sandbox_fs::sync_directory(&dir).map_err(|error| failed(&dir, error))?;
        }
        Ok(())
    }
}

impl Documents for LocalHost {
    fn all_records(&self) -> Result<Vec<(String, Vec<u8>)>> {
        self.records_by_task(|name| Some(name).filter(|name| is_a_record(name)))
    }

    fn all_tombstones(&self) -> Result<Vec<(String, Vec<u8>)>> {
        self.records_by_task(|name| name.strip_suffix(TOMBSTONE))
    }

    fn load_state(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(STATES, name)
    }

    fn change_state(&self, name: &str, edit: Edit<'_>) -> Result<()> {
        // A state directory that was deleted must not come back for a change that makes nothing.
        if !self.state_dir.exists() {
            return Ok(());
        }
        let lock = self.lock_states()?;
        let old = self.read(STATES, name)?;
        let Some(new) = edit(old.clone()).filter(|new| Some(new) != old.as_ref()) else {
            return Ok(());
        };
        self.write(STATES, name, &new, Durability::Unsynced)?;
        // Every task shares the lock, so nobody waits for the disk under it. A state that is cut
        // off in between reads as none, which costs only its notices.
        drop(lock);
        let path = self.document_path(STATES, name);
        let sync = || {
            File::open(&path)?.sync_data()?;
            sandbox_fs::sync_directory(&self.state_dir.join(STATES))
        };
        unless_absent(sync()).map(drop).map_err(|error| failed(&path, error))
    }

    fn delete_state(&self, name: &str) -> Result<()> {
        if self.document_path(STATES, name).exists() {
            let _lock = self.lock_states()?;
            self.remove(STATES, name)?;
        }
        Ok(())
    }

    /// The time is that of the state's file.
    fn note_use(&self, name: &str) {
        let state = File::open(self.document_path(STATES, name));
        if let Err(error) = state.and_then(|file| file.set_modified(SystemTime::now())) {
            tracing::debug!(%error, "the task's last use is not noted");
        }
    }

    fn last_use(&self, name: &str) -> Option<u64> {
        let modified = fs::metadata(self.document_path(STATES, name)).ok()?.modified().ok()?;
        modified.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok()
    }

    fn private_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.state_dir.join(PRIVATE)).into_iter().flatten().flatten();
        let name =
            |entry: DirEntry| Some(entry.file_name().to_str()?.strip_suffix(".json")?.into());
        entries.filter_map(name).collect()
    }

    fn load_private(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(PRIVATE, name)
    }

    fn save_private(&self, name: &str, content: Option<&[u8]>) -> Result<()> {
        match content {
            Some(content) => self.write(PRIVATE, name, content, Durability::Unsynced),
            None => self.remove(PRIVATE, name).map(drop),
        }
    }

    fn load_cached(&self, file: &Path) -> Option<Vec<u8>> {
        fs::read(file).ok()
    }

    fn save_cached(&self, file: &Path, content: &[u8]) -> Result<()> {
        self.make_durable_dir(file.parent().unwrap_or(file))?;
        write_atomic(file, content, Durability::Unsynced).map_err(|error| failed(file, error))
    }
}
