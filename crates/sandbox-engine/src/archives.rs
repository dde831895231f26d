//! Files go into and out of a container as tar archives, also while it does not run.

use std::io::{self, BufReader, Read};
use std::pin::Pin;

use async_trait::async_trait;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::instance::Created;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::archive::{Kind, Reader};
use tokio::io::AsyncRead;
use tokio_util::io::SyncIoBridge;

use crate::refusals::Answer;

pub const BUFFER_SIZE: usize = 256 << 10;

/// A tar archive as a stream. One that is cut short ends in an error.
pub type Tar = Pin<Box<dyn AsyncRead + Send>>;

/// What an adapter must do for the modules that make containers and copy files.
#[async_trait]
pub trait Archives: Engine {
    /// Creates the container, and puts nothing into it.
    async fn make(&self, plan: &Plan, guest_dir: GuestDirectory<'_>) -> Result<Created>;

    /// Archives `path`, which is itself the first entry, and a link is not followed. `None` if nothing is there.
    async fn export(&self, id: &str, path: &str) -> Result<Option<Tar>>;

    /// Unpacks into the directory `path`, with the archive's owners.
    async fn import(&self, id: &str, path: &str, tar: Tar, clash: OnTypeConflict)
    -> Result<Answer>;
}

/// What happens where an archive has a directory and the container something else, or the other way round.
#[derive(Clone, Copy, PartialEq)]
pub enum OnTypeConflict {
    /// The archive wins, where the engine's client allows that.
    Replace,
    /// The import fails, since the host's files may be mounted in the directory.
    Fail,
}

/// Where a container has `/.sandbox`.
#[derive(Clone, Copy)]
pub enum GuestDirectory<'a> {
    OnItsRoot,
    /// Made as an image's `VOLUME` is. Docker would not hold any other kind for a container that shares it.
    OnNewVolume,
    /// On the volume of the container with this id.
    SharedWith(&'a str),
}

/// Makes a helper container that is never started, in the place of any of its name. The caller removes it.
pub async fn make_helper(
    engine: &dyn Archives,
    helper: &Plan,
    guest_dir: GuestDirectory<'_>,
) -> Result<String> {
    for _ in 0..2 {
        if let Created::New(id) = engine.make(helper, guest_dir).await? {
            return Ok(id);
        }
        let found = engine.list(&helper.identity.selector()).await?;
        for leftover in found.iter().filter(|found| found.name == helper.name) {
            engine.remove(&leftover.id, false).await?;
        }
    }
    let message = format!("something that is not ours has the name {}", helper.name);
    Err(Error::new(ErrorKind::StartFailed, message, "look at it with the engine's own tools"))
}

/// Gives the archive to code that blocks.
pub async fn read<T: Send + 'static>(
    tar: Tar,
    reader: impl FnOnce(&mut dyn Read) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let mut bytes = BufReader::with_capacity(BUFFER_SIZE, SyncIoBridge::new(tar));
    tokio::task::spawn_blocking(move || reader(&mut bytes)).await?
}

pub fn unreadable(path: &str, error: io::Error) -> Error {
    let message = format!("cannot read the image's {path}: {error}");
    Error::new(ErrorKind::StartFailed, message, "try again, or use {set layout=image}")
        .caused_by(error)
}

/// The content of a small, regular file.
pub async fn text_at(engine: &dyn Archives, id: &str, path: &str) -> Result<Option<String>> {
    const MAX_SIZE: u64 = 4 << 20;
    let Some(tar) = engine.export(id, path).await? else { return Ok(None) };
    let text = read(tar, |bytes| {
        let mut archive = Reader::new(bytes);
        let file = archive.next_member()?.ok_or(io::ErrorKind::UnexpectedEof)?;
        if file.kind != Kind::File || file.size > MAX_SIZE || file.extents.is_some() {
            return Ok(None);
        }
        let mut content = Vec::new();
        archive.read_to_end(&mut content)?;
        // Cut off, `podman cp` may be half-way through unmounting the root that the next call needs.
        archive.finish()?;
        Ok(String::from_utf8(content).ok())
    });
    text.await.map_err(|error| unreadable(path, error))
}
