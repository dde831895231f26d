//! Copying trees between the host and a sandbox.

use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::{PathKind, PathUse};
use sandbox_domain::ports::Transfer;
use sandbox_domain::repository::guard::Guard;
use sandbox_protocol::{FileAction, MAX_PAYLOAD, root_name};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::io::SyncIoBridge;

use super::files::Files;
use crate::guest::errors::host_error;
use crate::mounts::paths;

const BUFFER_SIZE: usize = 4 * MAX_PAYLOAD;

impl Files {
    /// Makes [`get`](Self::get) leave out the links that lead out of the copy. By default they are
    /// copied, with a notice that names them.
    #[must_use]
    pub fn safe_links(mut self, safe_links: bool) -> Self {
        self.safe_links = safe_links;
        self
    }

    /// Copies a file or directory in, as `cp -r` would: into `remote` if that is a directory or ends in
    /// `/`, else as `remote`. Modes, times, holes and links are kept. Returns the bytes copied.
    ///
    /// It refuses a `local` that leads, by a link, out of a directory that a sandbox could write.
    ///
    /// A copy streams in constant memory. A notice names any file that vanished during it.
    pub async fn put(&self, local: impl AsRef<Path>, remote: &str) -> Result<u64> {
        let (context, local) = (self.sandbox.context(), local.as_ref());
        let source = paths::safe_path(context, &context.host.absolute(local)?, PathUse::Copy)?;
        let pack = context.host.open_tree(&source, local)?;
        let (reader, writer) = tokio::io::duplex(BUFFER_SIZE);
        let mut writer = BufWriter::with_capacity(MAX_PAYLOAD, SyncIoBridge::new(writer));
        let packing = spawn_blocking(move || pack(&mut writer));
        let uploaded = self.upload(remote, FileAction::Unpack, reader).await;
        self.join_sides(packing, uploaded).await
    }

    /// Copies a file or directory out, as [`put`](Self::put) copies in. Whatever the sandbox sends,
    /// nothing is written outside `local`, and set-id bits are dropped. What your git would run is left out, with a notice.
    ///
    /// If this process is killed with SIGKILL meanwhile, it may leave a `.sandbox-*.part` file in `local`.
    pub async fn get(&self, remote: &str, local: impl AsRef<Path>) -> Result<u64> {
        let destination = self.destination(local.as_ref())?;
        let name = if remote == "~" { ".".into() } else { root_name(remote.as_ref()).to_owned() };
        let remote = if name == "." && !remote.is_empty() {
            format!("{remote}/.")
        } else {
            remote.to_owned()
        };
        let (reader, writer) = tokio::io::duplex(BUFFER_SIZE);
        let mut reader = BufReader::with_capacity(MAX_PAYLOAD, SyncIoBridge::new(reader));
        let (context, safe_links) = (self.sandbox.context().clone(), self.safe_links);
        let copying = self.sandbox.copying().await;
        let unpacking = spawn_blocking(move || {
            let _copying = copying;
            let disk = context.repositories.disk(context.access());
            context.host.unpack_tree(
                &mut reader,
                &destination,
                &name,
                safe_links,
                Guard::new(&*disk),
            )
        });
        let downloaded =
            self.download(&remote, FileAction::Pack { pieces: true }, writer, u64::MAX).await;
        self.join_sides(unpacking, downloaded).await
    }

    /// Resolves the links in `local`, except one at its end that leads to no directory, and is replaced.
    fn destination(&self, local: &Path) -> Result<PathBuf> {
        let context = self.sandbox.context();
        let path = context.host.absolute(local)?;
        // What follows a `..` behind a missing directory cannot be checked.
        if let Some(climbed) = path.ancestors().find(|part| part.ends_with(".."))
            && context.host.identify(climbed)?.is_none()
        {
            return Err(host_error(local.display(), std::io::ErrorKind::NotFound.into()));
        }
        let is_dir = local.as_os_str().as_encoded_bytes().ends_with(b"/")
            || context.host.trace(&path)?.kind() == Some(PathKind::Directory);
        let (dir, name) = match path.parent().zip(path.file_name()) {
            Some(parts) if !is_dir => parts,
            _ => (path.as_path(), "".as_ref()),
        };
        Ok(paths::safe_path(context, dir, PathUse::Copy)?.as_path().join(name))
    }

    /// The result of a copy. When one side fails, the other sees only a broken stream, so the first one's error is given.
    async fn join_sides(
        &self,
        local: JoinHandle<Result<Transfer>>,
        remote: Result<u64>,
    ) -> Result<u64> {
        match local.await.map_err(|error| host_error("the copy", error.into()))?? {
            Transfer::CutShort(error) => Err(remote.err().unwrap_or(error)),
            Transfer::Done { bytes, notices } => {
                remote?;
                self.sandbox.notice_queue().add(notices);
                Ok(bytes)
            }
        }
    }
}
