//! The archives that clients send for their templates' `COPY` steps. The host only stores them: a sandbox unpacks each.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::{AtomicFile, Directory, Durability};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::backend::Backend;
use crate::host::path_error;

/// The most bytes that one owner's archives take together.
const MAX_STORED: u64 = 8 << 30;
/// How long an archive is kept after a build last asked for it.
const KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);

impl Backend {
    /// Whether the archive is there. If so, it is kept for another day.
    pub fn has_upload(&self, owner: &str, hash: &str) -> Result<bool> {
        self.require_snapshots("a template with files")?;
        let file = fs::File::open(self.upload_path(owner, hash)?);
        Ok(file.and_then(|file| file.set_modified(SystemTime::now())).is_ok())
    }

    /// Stores an archive under the hash that its owner gave it. One that is cut short leaves nothing.
    pub async fn save_upload(
        &self,
        owner: &str,
        hash: &str,
        content: impl AsyncRead + Unpin,
    ) -> Result<()> {
        let (dir, path) = (self.uploads_dir()?, self.upload_path(owner, hash)?);
        let failed = |error| path_error("cannot store", hash.as_ref(), error, "send it again");
        let own = fs::read_dir(&dir)
            .map_err(failed)?
            .flatten()
            .filter(|it| it.file_name().to_string_lossy().starts_with(owner));
        let room =
            MAX_STORED.saturating_sub(own.filter_map(|it| Some(it.metadata().ok()?.len())).sum());
        let dir = Directory::open(&dir).map_err(failed)?;
        // Its owner's name is in front, so that it counts while it grows.
        let temporary = format!("{owner}.{}", self.random_hex(12));
        let new = AtomicFile::create_as(&dir, temporary.as_ref(), 0o600).map_err(failed)?;
        let mut file = tokio::fs::File::from_std(new.file.try_clone().map_err(failed)?);
        if tokio::io::copy(&mut content.take(room + 1), &mut file).await.map_err(failed)? > room {
            let message =
                format!("your templates' files are over the limit of {} GiB", MAX_STORED >> 30);
            let error = Error::new(
                ErrorKind::LimitExceeded,
                message,
                "each is kept for a day; put large files into an image",
            );
            return Err(error.caused_by(io::Error::from(io::ErrorKind::FileTooLarge)));
        }
        // A commit that syncs would hold up other requests.
        file.sync_all().await.map_err(failed)?;
        new.commit(path.file_name().unwrap_or_default(), Durability::Unsynced).map_err(failed)
    }

    pub(super) async fn open_upload(&self, owner: &str, hash: &str) -> Result<tokio::fs::File> {
        let missing = |_| {
            Error::invalid(
                format!("the files {hash} were not uploaded"),
                "build the template again",
            )
        };
        tokio::fs::File::open(self.upload_path(owner, hash)?).await.map_err(missing)
    }

    /// Deletes the old archives. Whatever fails is left to the next sweep.
    pub(super) async fn sweep_uploads(&self) {
        let Ok(Ok(files)) = self.uploads_dir().map(fs::read_dir) else { return };
        for file in files.flatten() {
            let age = file
                .metadata()
                .and_then(|it| it.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > KEPT_FOR)
                && let Err(error) = tokio::fs::remove_file(file.path()).await
            {
                tracing::debug!(%error, "an old archive stays");
            }
        }
    }

    fn uploads_dir(&self) -> Result<PathBuf> {
        self.store.host.serve_dir(&format!("uploads-{}", self.store.scope))
    }

    fn upload_path(&self, owner: &str, hash: &str) -> Result<PathBuf> {
        if !(1..=128).contains(&hash.len())
            || !hash.bytes().all(|byte| byte.is_ascii_alphanumeric())
        {
            return Err(Error::invalid(
                "the files' hash is not 1 to 128 letters and digits",
                "send their SHA-256, in hex",
            ));
        }
        Ok(self.uploads_dir()?.join(format!("{owner}-{hash}")))
    }
}
