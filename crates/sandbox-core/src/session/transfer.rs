//! Copying trees between the host and a sandbox.

use std::io::{BufReader, BufWriter};
use std::path::{Path, PathBuf};

use sandbox_domain::mounts::host_paths::{PathKind, PathUse};
use sandbox_domain::{Notice, Result};
use sandbox_fs::tree::{self, Totals, Unpacking};
use sandbox_protocol::{Failure, FailureKind, FileAction, MAX_PAYLOAD};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::io::SyncIoBridge;

use super::files::Files;
use crate::guest::errors::{host_error, on_the_host};
use crate::mounts::paths;

const BUFFER: usize = 4 * MAX_PAYLOAD;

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
    pub async fn put(&self, local: impl AsRef<Path>, remote: &str) -> Result<u64> {
        let local = PathBuf::from(local.as_ref());
        let source = paths::vet(self.sandbox.context(), &absolute(&local)?, PathUse::Copy)?;
        let opened = sandbox_fs::open_without_links(source.as_path())
            .map_err(|error| host_error(local.display(), error))?;
        let (reader, writer) = tokio::io::duplex(BUFFER);
        let mut writer = BufWriter::with_capacity(MAX_PAYLOAD, SyncIoBridge::new(writer));
        let packing = spawn_blocking(move || tree::pack_opened(opened, &local, &mut writer));
        let uploaded = self.upload(remote, FileAction::Unpack, reader).await;
        self.settle(packing, uploaded).await
    }

    /// Copies a file or directory out, as [`put`](Self::put) copies in. Whatever the sandbox sends,
    /// nothing is written outside `local`, and set-id bits are dropped.
    pub async fn get(&self, remote: &str, local: impl AsRef<Path>) -> Result<u64> {
        let destination = self.destination(local.as_ref())?;
        let name =
            if remote == "~" { ".".into() } else { tree::root_name(remote.as_ref()).to_owned() };
        let remote = if name == "." && !remote.is_empty() {
            format!("{remote}/.")
        } else {
            remote.to_owned()
        };
        let (reader, writer) = tokio::io::duplex(BUFFER);
        let mut reader = BufReader::with_capacity(MAX_PAYLOAD, SyncIoBridge::new(reader));
        let (host, safe_links, copying) =
            (self.sandbox.context().host.clone(), self.safe_links, self.sandbox.copying().await);
        let unpacking = spawn_blocking(move || {
            let _copying = copying;
            // Such a link is as much the sandbox's as one that it made in a mount.
            let on_outward_link = |top: &Path| {
                if !safe_links {
                    host.note_writable(top)
                        .map_err(|error| Failure::new(FailureKind::Other, error.message()))?;
                }
                Ok(!safe_links)
            };
            let options = Unpacking {
                expected: Some(&name),
                resolved: true,
                on_outward_link: Some(&on_outward_link),
            };
            tree::unpack(&mut reader, &destination, &options)
        });
        let downloaded =
            self.download(&remote, FileAction::Pack { pieces: true }, writer, u64::MAX).await;
        self.settle(unpacking, downloaded).await
    }

    /// `local` with no link in it, but for one at its end that leads to no directory, and is replaced.
    fn destination(&self, local: &Path) -> Result<PathBuf> {
        let (context, path) = (self.sandbox.context(), absolute(local)?);
        // What follows a `..` behind a missing directory cannot be checked.
        if let Some(climbed) = path.ancestors().find(|part| part.ends_with("..")) {
            climbed.metadata().map_err(|error| host_error(local.display(), error))?;
        }
        let is_dir = local.as_os_str().as_encoded_bytes().ends_with(b"/")
            || context.host.trace(&path)?.kind() == Some(PathKind::Directory);
        let (dir, name) = match path.parent().zip(path.file_name()) {
            Some(parts) if !is_dir => parts,
            _ => (path.as_path(), "".as_ref()),
        };
        Ok(paths::vet(context, dir, PathUse::Copy)?.as_path().join(name))
    }

    /// When one side of a copy fails, the other sees only a broken stream. The first has the cause.
    async fn settle(
        &self,
        local: JoinHandle<Result<Totals, Failure>>,
        remote: Result<u64>,
    ) -> Result<u64> {
        let local = local.await.map_err(|error| host_error("the copy", error.into()))?;
        let totals = match (local, remote) {
            (Ok(totals), Ok(_)) => totals,
            (Err(failure), Err(error)) if failure.kind == FailureKind::CutShort => {
                return Err(error);
            }
            (Err(failure), _) => return Err(on_the_host(failure).within("on the host")),
            (_, Err(error)) => return Err(error),
        };
        let Totals { bytes, skipped, changed, outward_links } = totals;
        let fate = if self.safe_links {
            "were left out"
        } else {
            "were copied, so a write to one would land there"
        };
        let remarks = [
            (skipped, format!("{skipped} sockets, pipes or devices were not copied")),
            (changed.count, format!("these vanished or shrank while they were copied: {changed}")),
            (
                outward_links.count,
                format!("these links lead out of the copy, and {fate}: {outward_links}"),
            ),
        ];
        let due = remarks.into_iter().filter(|(count, _)| *count > 0);
        self.sandbox.notice_queue().add(due.map(|(_, message)| Notice::skipped(message)));
        Ok(bytes)
    }
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).map_err(|error| host_error(path.display(), error))
}
