//! The store's directory, its lock and its catalogue.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub use sandbox_domain::ports::Access;
use sandbox_domain::snapshot::catalogue::Catalogue;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::{Durability, FileLock, LockMode};

pub const CATALOGUE: &str = "catalogue.json";
pub(crate) const OBJECTS: &str = "objects";
pub(crate) const UNSWEPT: &str = "unswept";

/// A task's snapshot store, which is locked for as long as this lives.
pub struct Store {
    pub(crate) dir: PathBuf,
    pub(crate) lock: FileLock,
}

impl Store {
    /// Locks the store, or gives `None` while someone else holds it. A store that is to be changed is made if need be.
    pub fn try_lock(dir: &Path, access: Access) -> Result<Option<Self>> {
        let lock = || {
            if access == Access::Change {
                DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            }
            let mode =
                if access == Access::Change { LockMode::Exclusive } else { LockMode::Shared };
            Ok(FileLock::try_acquire(dir, mode)?.map(|lock| Self { dir: dir.into(), lock }))
        };
        lock().map_err(|error| failed(dir, error))
    }

    pub fn catalogue(&self) -> Result<Catalogue> {
        read_catalogue(&self.dir)
    }

    /// Replaces the catalogue. The caller has synced the contents of the files that it names, and this syncs their names.
    pub fn publish(&self, catalogue: &Catalogue) -> Result<()> {
        let (path, objects) = (self.dir.join(CATALOGUE), self.dir.join(OBJECTS));
        let publish = || {
            if objects.exists() {
                sandbox_fs::sync_directory(&objects)?;
            }
            sandbox_fs::sync_open_directory(self.lock.file())?;
            if !path.exists() {
                sandbox_fs::sync_parents(&self.dir)?;
            }
            sandbox_fs::write_atomic(&path, &catalogue.encode(), Durability::Synced)
        };
        publish().map_err(|error| failed(&path, error))
    }

    pub(crate) fn list_of(&self, id: &str) -> PathBuf {
        self.dir.join(format!("{id}.list"))
    }

    pub(crate) fn failed(&self, error: io::Error) -> Error {
        failed(&self.dir, error)
    }
}

/// Reads the catalogue. That needs no lock, since it is replaced in one step.
pub fn read_catalogue(dir: &Path) -> Result<Catalogue> {
    let path = dir.join(CATALOGUE);
    match fs::read(&path) {
        Ok(bytes) => Catalogue::decode(&bytes)?.ok_or_else(|| damaged(&path)),
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(Catalogue::default())
        }
        Err(error) => Err(failed(&path, error)),
    }
}

pub(crate) fn failed(path: &Path, error: io::Error) -> Error {
    Error::carried_by(error, |error| {
        let is_denied = error.kind() == io::ErrorKind::PermissionDenied;
        let kind = if is_denied { ErrorKind::PermissionDenied } else { ErrorKind::Io };
        let message = format!("cannot use the snapshots in {}: {error}", path.display());
        Error::new(kind, message, "check `state_dir`, and try again").caused_by(error)
    })
}

pub(crate) fn damaged(path: &Path) -> Error {
    let message = format!("a snapshot's file, {}, is damaged", path.display());
    Error::new(ErrorKind::Corrupt, message, "put it back from a backup, or use another snapshot")
}
