//! The state directory.
//!
//! ```text
//! state_dir/records/NAME.json   what was last seen of a task
//!           records/NAME.network.json   its rules for the network
//!           gates/NAME/         its gate's socket, log and key
//!           states/NAME.json    its mounts as they were at its last start, and the notices that are due
//!           history/PROFILE/NAME/   what was run in it
//!           tasks/NAME/         its durable home and workspace
//!           paths-1/            where sandboxes could write: see `ledger`
//!           links/              what engines are given in place of some paths
//!           locks/, relays/     empty or gone when nothing runs
//! ```

use std::borrow::Cow;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use sandbox_domain::mounts::host_paths::SafePath;
use sandbox_domain::ports::{Edit, Host, Lock, Records};
use sandbox_domain::state::record::{TOMBSTONE, is_a_record};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::Locked;

use super::files::{Patience, read_traced, unless_absent};
use super::{history, measuring};

pub static GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
const RECORDS: &str = "records";
const LOCKS: &str = "locks";
const STATES: &str = "states";
const MAX_GUEST: u64 = 256 << 20;

#[derive(Clone)]
pub struct LocalHost {
    pub state_dir: PathBuf,
}

pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub(super) fn failed(path: &Path, error: io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::PermissionDenied {
        ErrorKind::PermissionDenied
    } else {
        ErrorKind::InvalidInput
    };
    Error::new(
        kind,
        format!("cannot use {}: {error}", path.display()),
        "set `state_dir` to a directory of your own",
    )
    .caused_by(error)
}

impl LocalHost {
    /// A part of the state directory, made if need be, that no other user can enter.
    pub fn private_dir(&self, name: &str) -> Result<PathBuf> {
        let dir = self.state_dir.join(name);
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            match fs::metadata(&dir)? {
                found if found.uid() != uid() => Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    "it belongs to another user",
                )),
                found if found.mode() & 0o077 != 0 => {
                    fs::set_permissions(&dir, Permissions::from_mode(0o700))
                }
                _ => Ok(()),
            }
        };
        make().map_err(|error| failed(&dir, error))?;
        Ok(dir)
    }

    fn document(&self, dir: &str, name: &str) -> PathBuf {
        self.state_dir.join(dir).join(format!("{name}.json"))
    }

    fn read(&self, dir: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.document(dir, name);
        let bytes = unless_absent(fs::read(&path)).map_err(|error| failed(&path, error))?;
        // It chooses mounts, so one that another user could have planted is not used.
        if bytes.is_some() {
            self.private_dir(dir)?;
        }
        Ok(bytes)
    }

    /// The documents among the records in whose name `task_in` finds a task's.
    fn all(&self, task_in: fn(&str) -> Option<&str>) -> Result<Vec<(String, Vec<u8>)>> {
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

    /// A lock is held, so the temporary name is not contended.
    fn write(&self, dir: &str, name: &str, content: &[u8], sync: bool) -> Result<()> {
        let is_first = sync && !self.state_dir.join(dir).exists();
        let dir_path = self.private_dir(dir)?;
        if is_first {
            sandbox_fs::sync_parents(&dir_path).map_err(|error| failed(&dir_path, error))?;
        }
        let path = self.document(dir, name);
        sandbox_fs::replace(&path, content, sync).map_err(|error| failed(&path, error))
    }

    /// False if there was no such document.
    fn remove(&self, dir: &str, name: &str) -> Result<bool> {
        let path = self.document(dir, name);
        let _ = fs::remove_file(path.with_extension("part"));
        let removed =
            unless_absent(fs::remove_file(&path)).map_err(|error| failed(&path, error))?;
        Ok(removed.is_some())
    }

    /// The directory itself is the lock for every state, so that a full disk has it too. A change takes
    /// microseconds, so a holder that keeps it for seconds has been suspended, and is passed by.
    fn lock_states(&self) -> Result<impl Sized> {
        struct Turn(File);
        impl Drop for Turn {
            fn drop(&mut self) {
                // A sandbox that another thread is starting may have a copy of the descriptor.
                let _ = self.0.unlock();
            }
        }
        let path = self.private_dir(STATES)?;
        let dir = File::open(&path).map_err(|error| failed(&path, error))?;
        for _ in 0..2000 {
            if !matches!(dir.try_lock(), Err(TryLockError::WouldBlock)) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Turn(dir))
    }
}

#[async_trait]
impl Records for LocalHost {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(RECORDS, name)
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        self.write(RECORDS, name, record, true)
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

/// Deletes its file while it still holds it, so that no lock file is left for each task there ever was.
struct FileLock {
    path: PathBuf,
    _file: File,
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[async_trait]
impl Host for LocalHost {
    fn now(&self) -> u64 {
        UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
    }

    fn token(&self) -> String {
        let random =
            getrandom::u64().unwrap_or_else(|_| self.now() << 16 | u64::from(std::process::id()));
        format!("{:012x}", random & 0xffff_ffff_ffff)
    }

    fn user(&self) -> Option<(u32, u32)> {
        Some((uid(), rustix::process::getegid().as_raw()))
    }

    fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    fn guest(&self, path: Option<&SafePath>) -> Result<Cow<'static, [u8]>> {
        let Some(path) = path.map(SafePath::as_path) else { return Ok(GUEST.into()) };
        let program = read_traced(path, MAX_GUEST, Patience::OneMinute).map_err(|error| {
            Error::invalid(
                format!("guest_path: cannot read {}: {error}", path.display()),
                "correct it, or leave it out for the embedded guest",
            )
            .caused_by(error)
        })?;
        Ok(program.into())
    }

    fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let path = self.private_dir(LOCKS)?.join(name);
        let file = File::create(&path).map_err(|error| failed(&path, error))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(failed(&path, error)),
            Ok(()) => {}
        }
        // The last holder may have deleted this very file after we opened it.
        let current = fs::metadata(&path)
            .is_ok_and(|named| file.metadata().is_ok_and(|held| held.ino() == named.ino()));
        Ok(current.then(|| Box::new(FileLock { path, _file: file }) as Lock))
    }

    fn suspended_holder(&self, name: &str) -> Option<u32> {
        sandbox_fs::suspended_holder(&self.state_dir.join(LOCKS).join(name).metadata().ok()?)
    }

    fn all_records(&self) -> Result<Vec<(String, Vec<u8>)>> {
        self.all(|name| Some(name).filter(|name| is_a_record(name)))
    }

    fn all_tombstones(&self) -> Result<Vec<(String, Vec<u8>)>> {
        self.all(|name| name.strip_suffix(TOMBSTONE))
    }

    fn load_state(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.read(STATES, name)
    }

    fn change_state(&self, name: &str, edit: Edit<'_>) -> Result<()> {
        // A state directory that was deleted must not come back for a change that makes nothing.
        if !self.state_dir.exists() {
            return Ok(());
        }
        let turn = self.lock_states()?;
        let old = self.read(STATES, name)?;
        let Some(new) = edit(old.clone()).filter(|new| Some(new) != old.as_ref()) else {
            return Ok(());
        };
        self.write(STATES, name, &new, false)?;
        // Every task shares the lock, so nobody waits for the disk under it. A state that is cut
        // off in between reads as none, which costs only its notices.
        drop(turn);
        let path = self.document(STATES, name);
        let sync = || {
            File::open(&path)?.sync_data()?;
            sandbox_fs::sync_directory(&self.state_dir.join(STATES))
        };
        unless_absent(sync()).map(drop).map_err(|error| failed(&path, error))
    }

    fn delete_state(&self, name: &str) -> Result<()> {
        if self.document(STATES, name).exists() {
            let _turn = self.lock_states()?;
            self.remove(STATES, name)?;
        }
        Ok(())
    }

    fn make_durable_dir(&self, path: &Path) -> Result<()> {
        self.private_dir("tasks")?;
        if path.exists() {
            return Ok(());
        }
        // Open to any user of the sandbox, and closed to those of the host by the directories above.
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o1777)));
        made.map_err(|error| failed(path, error))
    }

    fn rename_dir(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).map_err(|error| failed(to, error))
    }

    async fn delete_dir(&self, path: &Path) -> Result<bool> {
        let dir = path.to_owned();
        let deleted =
            tokio::task::spawn_blocking(move || sandbox_fs::remove_all(&dir, Locked::Unlock))
                .await
                .unwrap_or_else(|error| Err(error.into()));
        match deleted.map_err(|error| (error.kind(), error)) {
            Ok(()) => Ok(true),
            Err((io::ErrorKind::PermissionDenied, _)) => Ok(false),
            Err((_, error)) => Err(failed(path, error)),
        }
    }

    fn add_to_history(&self, dir: &Path, line: &str) -> Result<()> {
        self.private_dir(sandbox_domain::session::history::DIR)?;
        history::add(dir, line).map_err(|error| failed(dir, error))
    }

    fn history(&self, dir: &Path) -> Result<Vec<u8>> {
        history::read(dir).map_err(|error| failed(dir, error))
    }

    async fn size_of(&self, dir: &Path) -> Option<u64> {
        let dir = dir.to_owned();
        tokio::task::spawn_blocking(move || measuring::size_of(&dir)).await.ok()?.ok()
    }

    fn cgroup_of(&self, id: &str) -> Option<(&Path, String)> {
        measuring::cgroup_of(id, uid()).map(|group| (measuring::CGROUPS.as_ref(), group))
    }
}
