//! Which images there are and which are in use, and deleting what nothing uses.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::PathBuf;

use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::{Durability, FileLock, LockMode, unless_absent};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{
    IMAGES, Image, LAYERS, LEASES, NAMES, NameRecord, Store, UNFINISHED, full_name,
};

/// As many digits as Docker shows, which no two images share.
const MIN_ID_LENGTH: usize = 12;

/// A sandbox's claim on an image. It ends with the sandbox, also if nobody deletes it.
#[derive(Serialize, Deserialize)]
pub struct Lease {
    pub sandboxes: PathBuf,
    pub sandbox: String,
    pub image: String,
}

/// An image of the native runtime's. It serializes as `sandbox image ls --json` prints it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct StoredImage {
    /// In full. `None` if its name has moved on, and it is kept only because it is in use.
    pub name: Option<String>,
    /// The digest of its configuration.
    pub id: String,
    /// Its unpacked bytes. A layer that several images have is stored once.
    pub size: u64,
    /// Whether a sandbox or a snapshot has it.
    pub in_use: bool,
}

impl Store {
    /// Records a lease. The caller holds the store until the sandbox exists.
    pub fn add_lease(&self, lease: &Lease) -> Result<()> {
        self.write(LEASES, &lease.sandbox, lease, Durability::Unsynced)
    }

    /// Deletes a sandbox's lease.
    pub fn delete_lease(&self, sandbox: &str) {
        // One that stays counts for nothing once its sandbox is gone.
        let _ = fs::remove_file(self.document(LEASES, sandbox));
    }

    pub(crate) fn paths(&self, part: &str) -> Result<Vec<PathBuf>> {
        let list = || {
            let entries = unless_absent(fs::read_dir(self.dir.join(part)))?;
            entries.into_iter().flatten().map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()
        };
        list().map_err(|error| self.failed(error))
    }

    fn all<T: DeserializeOwned>(&self, part: &str) -> Result<Vec<T>> {
        self.paths(part)?.iter().filter_map(|path| self.read(path).transpose()).collect()
    }

    /// The ids of the images that sandboxes run on.
    fn leased(&self) -> Result<BTreeSet<String>> {
        let leases = self.all::<Lease>(LEASES)?.into_iter();
        Ok(leases
            .filter(|lease| self.unpacker.exists(&lease.sandboxes, &lease.sandbox))
            .map(|lease| lease.image)
            .collect())
    }

    /// The ids of the images that sandboxes run on, or that saved roots are built on.
    fn in_use(&self, images: &[Image], names: &[NameRecord]) -> Result<BTreeSet<String>> {
        let mut used = self.leased()?;
        let is_kept = |image: &&Image| {
            used.contains(&image.id) || names.iter().any(|named| named.id == image.id)
        };
        let bases: Vec<_> =
            images.iter().filter(is_kept).filter_map(|image| image.base.clone()).collect();
        used.extend(bases);
        Ok(used)
    }

    /// Lists all images but saved roots, by name.
    pub fn list(&self) -> Result<Vec<StoredImage>> {
        let images = self.all::<Image>(IMAGES)?;
        let names = self.all::<NameRecord>(NAMES)?;
        let used = self.in_use(&images, &names)?;
        let mut listed = Vec::new();
        for image in images.iter().filter(|image| image.base.is_none()) {
            let in_use = used.contains(&image.id);
            let mut own: Vec<_> = names
                .iter()
                .filter(|named| named.id == image.id)
                .map(|named| Some(named.name.clone()))
                .collect();
            if own.is_empty() && in_use {
                own.push(None);
            }
            listed.extend(own.into_iter().map(|name| StoredImage {
                name,
                id: image.id.clone(),
                size: image.size,
                in_use,
            }));
        }
        listed.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(listed)
    }

    /// Removes the name `stored`, which is `name` in full, or else all names of the image whose id starts with `name`.
    pub fn remove(&self, stored: &str, name: &str) -> Result<()> {
        let listed = self.list()?;
        let start = name.trim_start_matches("sha256:");
        let mut matching: Vec<_> =
            listed.iter().filter(|image| image.name.as_deref() == Some(stored)).collect();
        if matching.is_empty() && start.len() >= MIN_ID_LENGTH {
            let id = format!("sha256:{start}");
            matching.extend(listed.iter().filter(|image| image.id.starts_with(&id)));
        }
        let Some(image) = matching.first() else {
            let message = format!("the native runtime does not have the image {name:?}");
            return Err(Error::new(
                ErrorKind::NotFound,
                message,
                "`sandbox image ls` lists those that it has",
            ));
        };
        if image.in_use
            && listed.iter().filter(|other| other.id == image.id).count() == matching.len()
        {
            let message =
                format!("a sandbox or a snapshot has the image {name}, so it was not removed");
            return Err(Error::new(
                ErrorKind::Conflict,
                message,
                "remove those first; `sandbox ls --all-profiles --stored` lists their tasks",
            ));
        }
        if let Ok(removed) = self.find(&image.id) {
            self.prune_steps(&removed.layers)?;
        }
        matching
            .iter()
            .filter_map(|image| image.name.as_ref())
            .try_for_each(|name| self.forget(name))?;
        self.collect()
    }

    fn forget(&self, name: &str) -> Result<()> {
        fs::remove_file(self.document(NAMES, &full_name(name))).map_err(|error| self.failed(error))
    }

    /// The names of the saved roots that have these labels.
    pub fn saved_roots(&self, labels: &Labels) -> Result<Vec<String>> {
        let has_labels = |image: &Image| {
            image.base.is_some()
                && labels.iter().all(|(key, value)| image.labels.get(key) == Some(value))
        };
        let ids: BTreeSet<_> =
            self.all(IMAGES)?.into_iter().filter(has_labels).map(|image| image.id).collect();
        Ok(self
            .all::<NameRecord>(NAMES)?
            .into_iter()
            .filter(|named| ids.contains(&named.id))
            .map(|named| named.name)
            .collect())
    }

    /// Deletes a saved root. False if it is gone already, or a sandbox runs on it.
    pub fn discard_root(&self, name: &str) -> Result<bool> {
        match self.named(name)? {
            Some(named) if !self.leased()?.contains(&named.id) => {
                self.forget(name).and_then(|()| self.collect()).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Locks the store to delete from it. `None` while anybody adds to it, and the deletion is then left for later.
    fn lock_exclusively(&self) -> Option<FileLock> {
        FileLock::try_acquire(&self.dir, LockMode::Exclusive).ok().flatten()
    }

    fn delete_all_unfinished(&self, _: &FileLock) -> Result<()> {
        self.paths(UNFINISHED)?
            .iter()
            .try_for_each(|path| self.unpacker.delete(path))
            .map_err(|error| self.failed(error))
    }

    /// Frees the space that a killed pull had taken, and keeps its whole layers.
    pub(crate) fn clear_unfinished(&self) -> Result<()> {
        self.lock_exclusively().map_or(Ok(()), |lock| self.delete_all_unfinished(&lock))
    }

    /// Deletes every image and layer that no name, sandbox, snapshot or recent build has.
    pub fn collect(&self) -> Result<()> {
        let Some(lock) = self.lock_exclusively() else { return Ok(()) };
        let images = self.all::<Image>(IMAGES)?;
        let names = self.all::<NameRecord>(NAMES)?;
        let mut kept = self.in_use(&images, &names)?;
        kept.extend(names.into_iter().map(|named| named.id));
        // What an image in use is made of is not known if its document is damaged.
        if kept.iter().any(|id| {
            self.document(IMAGES, id).exists() && images.iter().all(|image| image.id != *id)
        }) {
            return Ok(());
        }
        for lease in self.all::<Lease>(LEASES)? {
            if !self.unpacker.exists(&lease.sandboxes, &lease.sandbox) {
                self.delete_lease(&lease.sandbox);
            }
        }
        let (kept, unused): (Vec<_>, Vec<_>) =
            images.iter().partition(|image| kept.contains(&image.id));
        for image in unused {
            fs::remove_file(self.document(IMAGES, &image.id))
                .map_err(|error| self.failed(error))?;
        }
        let mut keys = self.prune_steps(&[])?;
        keys.extend(kept.iter().flat_map(|image| image.layers.clone()));
        for layer in self.paths(LAYERS)? {
            let name = layer.file_name().unwrap_or_default();
            if !name.to_string_lossy().split('.').next().is_some_and(|key| keys.contains(key)) {
                // A half-deleted layer must not pass for a whole one.
                fs::rename(&layer, self.dir.join(UNFINISHED).join(name))
                    .map_err(|error| self.failed(error))?;
            }
        }
        self.delete_all_unfinished(&lock)
    }
}
