//! The tasks' own directories: durable homes and workspaces, snapshots and baselines.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::PathLookup;
use sandbox_domain::ports::Directories;
use sandbox_fs::ReadOnlyDirs;

use super::state_dir::{LocalHost, failed};
use super::trace::failed_lookup;

#[async_trait]
impl Directories for LocalHost {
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
        let delete = move || sandbox_fs::remove_all(&dir, ReadOnlyDirs::Unlock);
        match tokio::task::spawn_blocking(delete).await.unwrap_or_else(|error| Err(error.into())) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(false),
            Err(error) => Err(failed(path, error)),
        }
    }

    fn delete_if_empty(&self, path: &Path) {
        // It fails if anything is in it, which is what is wanted.
        let _ = fs::remove_dir(path);
    }

    fn is_empty(&self, dir: &Path) -> Result<bool> {
        match fs::read_dir(dir) {
            Ok(mut entries) => Ok(entries.next().is_none()),
            // A sandbox's own root has closed it, so it has been in use.
            Err(error) => Ok(failed_lookup(dir, error)? == PathLookup::Nothing),
        }
    }

    fn task_dirs(&self) -> Vec<String> {
        let entries = fs::read_dir(self.state_dir.join("tasks")).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
    }

    async fn size_of(&self, dir: &Path) -> Option<u64> {
        let dir = dir.to_owned();
        tokio::task::spawn_blocking(move || sandbox_fs::size_of(&dir)).await.ok()?.ok()
    }
}
