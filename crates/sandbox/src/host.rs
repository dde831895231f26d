//! This machine: its clock, its files, and the state folder.
//!
//! ```text
//! state_dir/records/NAME.json   what was last seen of a task
//!           tasks/NAME/         its durable home and workspace
//!           locks/, relays/     empty or gone when nothing runs
//! ```

use std::borrow::Cow;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use async_trait::async_trait;
use sandbox_domain::host_paths::{HostFacts, PathFact, PathKind};
use sandbox_domain::ports::{Host, Lock, Records};
use sandbox_domain::{Error, ErrorKind, Result};

static GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
const LARGEST_GUEST: u64 = 256 << 20;

#[derive(Clone)]
pub struct LocalHost {
    pub state_dir: PathBuf,
}

pub fn uid() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn failed(path: &Path, error: io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::PermissionDenied {
        ErrorKind::PermissionDenied
    } else {
        ErrorKind::InvalidInput
    };
    Error::new(
        kind,
        format!("cannot use {}: {error}", path.display()),
        "set `state_dir` to a folder of your own",
    )
    .caused_by(error)
}

impl LocalHost {
    /// A part of the state folder, made if need be, that no other user can enter.
    pub fn private_folder(&self, name: &str) -> Result<PathBuf> {
        let folder = self.state_dir.join(name);
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            match fs::metadata(&folder)? {
                found if found.uid() != uid() => Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    "it belongs to another user",
                )),
                found if found.mode() & 0o077 != 0 => {
                    fs::set_permissions(&folder, Permissions::from_mode(0o700))
                }
                _ => Ok(()),
            }
        };
        make().map_err(|error| failed(&folder, error))?;
        Ok(folder)
    }

    fn record_path(&self, name: &str) -> PathBuf {
        self.state_dir.join("records").join(format!("{name}.json"))
    }
}

#[async_trait]
impl Records for LocalHost {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.record_path(name);
        // A record chooses mounts, so one that another user could have planted is not read.
        if path.exists() {
            self.private_folder("records")?;
        }
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(|error| failed(&path, error)),
        }
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        // The task's lock is held, so the temporary name is not contended.
        let (temporary, path) =
            (self.private_folder("records")?.join(format!("{name}.part")), self.record_path(name));
        let write = || {
            let mut file = File::create(&temporary)?;
            file.write_all(record)?;
            file.sync_data()?;
            fs::rename(&temporary, &path)
        };
        write().map_err(|error| failed(&path, error))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let path = self.record_path(name);
        let _ = fs::remove_file(path.with_extension("part"));
        match fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed(&path, error)),
            _ => Ok(()),
        }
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

    fn facts(&self, paths: &[PathBuf]) -> HostFacts {
        let fact = |path: &PathBuf| {
            let is_link = path.is_symlink();
            let (kind, real) = match fs::canonicalize(path) {
                Ok(real) if real.is_dir() => (PathKind::Folder, real),
                Ok(real) if real.is_file() => (PathKind::File, real),
                Ok(real) => (PathKind::Other, real),
                Err(_) if is_link => (PathKind::Dangling, path.clone()),
                Err(_) => return None,
            };
            Some((path.clone(), PathFact { kind, is_link, real }))
        };
        let user = Some((uid(), rustix::process::getegid().as_raw()));
        HostFacts {
            user,
            state_dir: self.state_dir.clone(),
            paths: paths.iter().filter_map(fact).collect(),
        }
    }

    fn guest(&self, path: Option<&Path>) -> Result<Cow<'static, [u8]>> {
        let Some(path) = path else { return Ok(GUEST.into()) };
        let mut program = Vec::new();
        let read =
            File::open(path).and_then(|file| file.take(LARGEST_GUEST).read_to_end(&mut program));
        read.map_err(|error| {
            Error::invalid(
                format!("guest_path: cannot read {}: {error}", path.display()),
                "correct it, or leave it out for the embedded guest",
            )
        })?;
        Ok(program.into())
    }

    fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let path = self.private_folder("locks")?.join(name);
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

    fn all_records(&self) -> Vec<Vec<u8>> {
        let folder = Some(self.state_dir.join("records"))
            .filter(|folder| fs::metadata(folder).is_ok_and(|found| found.uid() == uid()));
        let files = folder
            .and_then(|folder| fs::read_dir(folder).ok())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let is_record = |path: &PathBuf| {
            path.to_str()
                .is_some_and(|path| path.ends_with(".json") && !path.ends_with(".removed.json"))
        };
        files.filter(is_record).filter_map(|path| fs::read(path).ok()).collect()
    }

    fn make_durable_folder(&self, path: &Path) -> Result<()> {
        self.private_folder("tasks")?;
        if path.exists() {
            return Ok(());
        }
        // Open to any user of the sandbox, and closed to those of the host by the folders above.
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o1777)));
        made.map_err(|error| failed(path, error))
    }

    async fn delete_folder(&self, path: &Path) -> Result<bool> {
        let folder = path.to_owned();
        let deleted = tokio::task::spawn_blocking(move || fs::remove_dir_all(folder))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        match deleted.map_err(|error| (error.kind(), error)) {
            Ok(()) | Err((io::ErrorKind::NotFound, _)) => Ok(true),
            Err((io::ErrorKind::PermissionDenied, _)) => Ok(false),
            Err((_, error)) => Err(failed(path, error)),
        }
    }
}
