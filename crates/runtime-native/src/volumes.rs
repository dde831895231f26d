//! The named volumes of a task's services, and the cache mounts of builds.
//!
//! ```text
//! NAME/labels.json   the labels of the sandbox that it was made for; its time is that of the last use
//!      data/         what is mounted; only a jailed guest reads below it
//! ```

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::build::CACHE_GROUP;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::Volumes;
use sandbox_domain::runtime::instance::OrphanedVolume;
use sandbox_domain::state::identity::Labels;
use sandbox_fs::{Durability, FileLock, LockMode, write_atomic};

use crate::archive_helper::{self, HelperRoot};
use crate::errors::failed;
use crate::native::{Native, blocking};
use crate::overlay::{ImageRoot, MountMode};
use crate::sandbox_dir::{self, SandboxDir, VOLUME_FILES, volumes_beside};

const LABELS: &str = "labels.json";
/// How long a build's cache is kept after its last use.
const MAX_IDLE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// The wait for another service to have filled a volume from its image.
const FILL_TIMEOUT: Duration = Duration::from_secs(100);

impl Native {
    /// Copies what the image has at each of a new sandbox's volumes into that, if it is empty.
    pub(crate) async fn fill_volumes(&self, plan: &Plan, id: &str) -> Result<()> {
        let are_caches = plan.settings.service().is_some_and(|service| service.is_build_step);
        for mount in &plan.mounts {
            let MountSource::Volume(name) = &mount.source else { continue };
            let (dir, root) = self.with_image(id)?;
            let (files, target) = (dir.volume(name), mount.target.clone());
            let prepare = move || {
                let prepared = if are_caches {
                    fs::set_permissions(&files, Permissions::from_mode(0o777))
                } else {
                    fill(&files, &dir, &root, &target)
                };
                prepared.map_err(|error| failed(&files, error))
            };
            blocking(prepare).await?;
        }
        Ok(())
    }

    fn volumes_in_use(&self) -> Result<BTreeSet<String>> {
        let mut used = BTreeSet::new();
        for name in crate::sandbox_dir::names_in(&self.root)? {
            let mounts = SandboxDir::open(&self.root.join(name))?
                .into_iter()
                .flat_map(|dir| dir.description.mounts);
            used.extend(mounts.filter_map(|mount| mount.source.volume_name()));
        }
        Ok(used)
    }
}

fn fill(files: &Path, sandbox: &SandboxDir, root: &ImageRoot, target: &str) -> io::Result<()> {
    let volume = files.parent().unwrap_or(files);
    let _lock = FileLock::acquire(volume, LockMode::Exclusive, FILL_TIMEOUT)?;
    // One that cannot be listed has been given to another user, and so has been filled.
    if !files.read_dir().is_ok_and(|mut entries| entries.next().is_none()) {
        return Ok(());
    }
    let image = HelperRoot::Overlay(&sandbox.path, root, MountMode::ReadOnly);
    let mut packed = BufReader::new(archive_helper::pack(&image, "pack", target)?);
    if packed.fill_buf()?.is_empty() {
        return Ok(());
    }
    let jail = HelperRoot::Dir(volume, root.ids().unshifted());
    archive_helper::unpack(&jail, "fill-volume", &format!("/{VOLUME_FILES}"), &mut packed).map(drop)
}

#[async_trait]
impl Volumes for Native {
    async fn exists(&self, volume: &MountSource) -> Result<bool> {
        Ok(volume.volume_name().is_some_and(|name| volumes_beside(&self.root).join(name).exists()))
    }

    async fn create(&self, name: &str, labels: &Labels) -> Result<()> {
        let dir = volumes_beside(&self.root).join(name);
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            write_atomic(&dir.join(LABELS), &serde_json::to_vec(labels)?, Durability::Unsynced)?;
            match fs::create_dir(dir.join(VOLUME_FILES)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
                made => made.and_then(|()| {
                    fs::set_permissions(dir.join(VOLUME_FILES), Permissions::from_mode(0o755))
                }),
            }
        };
        make().map_err(|error| failed(&dir, error))
    }

    /// A task's durable directories are never volumes here.
    async fn purge(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn orphans(&self, wanted: &Labels) -> Result<Vec<OrphanedVolume>> {
        let dir = volumes_beside(&self.root);
        let names = crate::sandbox_dir::names_in(&dir)?;
        let used = if names.is_empty() { BTreeSet::new() } else { self.volumes_in_use()? };
        let orphan = |name: String| {
            let file = dir.join(&name).join(LABELS);
            let labels: Labels = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
            let is_recent = file.metadata().ok()?.modified().ok()?.elapsed().ok()? < MAX_IDLE;
            let is_kept = used.contains(&name) || (is_recent && name.starts_with(CACHE_GROUP));
            let has_labels = wanted.iter().all(|(key, value)| labels.get(key) == Some(value));
            (has_labels && !is_kept).then_some(OrphanedVolume { name, labels })
        };
        Ok(names.into_iter().filter_map(orphan).collect())
    }

    async fn remove_orphan(&self, name: &str) -> Result<bool> {
        let dir = volumes_beside(&self.root).join(name);
        if !dir.exists() || self.volumes_in_use()?.contains(name) {
            return Ok(false);
        }
        blocking(move || sandbox_dir::delete(&dir)).await?;
        Ok(true)
    }
}
