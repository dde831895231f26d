//! Reading, writing and copying files.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox_domain::state::identity::sha256_hex;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{
    FileAction, Input, LinkError, MAX_PAYLOAD, Metadata, Packet, Reply, Request,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::command::check_text;
use super::exchange::{Exchange, STALL_TIMEOUT, expect_reply};
use super::sandbox::Sandbox;
use crate::guest::errors::host_error;
use crate::guest::meter::Meter;

/// The most that an operation returns in memory.
const MAX_IN_MEMORY: u64 = 256 << 20;

/// What a path names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Folder,
    /// A symbolic link.
    Link,
    /// A socket, pipe or device.
    Other,
}

impl FileKind {
    fn of(mode: u32) -> Self {
        match mode & 0o170_000 {
            0o100_000 => Self::File,
            0o040_000 => Self::Folder,
            0o120_000 => Self::Link,
            _ => Self::Other,
        }
    }
}

/// A file in a sandbox, as `lstat` sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct FileInfo(Metadata);

impl FileInfo {
    /// The last part of its path. Bytes that are not UTF-8 are replaced.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What it is.
    pub fn kind(&self) -> FileKind {
        FileKind::of(self.0.mode)
    }

    /// Its absolute path.
    pub fn path(&self) -> &str {
        &self.0.path
    }

    /// The name of its owner, or the uid if that has none.
    pub fn owner(&self) -> &str {
        &self.0.owner
    }

    /// The name of its group, or the gid if that has none.
    pub fn group(&self) -> &str {
        &self.0.group
    }

    /// What it leads to, if it is a link and that is there.
    #[doc(hidden)]
    pub fn target_kind(&self) -> Option<FileKind> {
        self.0.target_mode.map(FileKind::of)
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    /// Its permission bits, such as `0o644`.
    pub fn mode(&self) -> u32 {
        self.0.mode & 0o7777
    }

    /// When it was last written, to the second.
    pub fn modified(&self) -> SystemTime {
        let span = Duration::from_secs(self.0.modified.unsigned_abs());
        let shift =
            if self.0.modified < 0 { SystemTime::checked_sub } else { SystemTime::checked_add };
        shift(&UNIX_EPOCH, span).unwrap_or(UNIX_EPOCH)
    }

    /// Where it points, if it is a link.
    pub fn link_target(&self) -> Option<&str> {
        self.0.link.as_deref()
    }
}

/// A sandbox's files, with one user's rights.
///
/// A relative path starts at the `cwd` setting, and `~` is the user's home. Writes create parent
/// directories, and replace each file in one step, so an interrupted one leaves the old file whole.
#[derive(Debug, Clone)]
pub struct Files {
    pub(super) sandbox: Sandbox,
    user: Option<String>,
    privileged: bool,
    pub(super) safe_links: bool,
}

impl Sandbox {
    /// Its files, with the default user's rights.
    pub fn files(&self) -> Files {
        Files { sandbox: self.clone(), user: None, privileged: false, safe_links: false }
    }
}

impl Files {
    /// Acts with this user's rights.
    #[must_use]
    pub fn user(self, user: impl Into<String>) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    /// Acts with root's rights. The user only has `~`, and owns what is new.
    #[doc(hidden)]
    #[must_use]
    pub fn privileged(self) -> Self {
        Self { privileged: true, ..self }
    }

    /// A whole file of up to 256 MiB. [`read_to`](Self::read_to) has no limit.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        self.fetch(path, FileAction::Read { offset: 0, length: None }).await
    }

    /// Up to `length` bytes from `offset` on.
    pub async fn read_range(&self, path: &str, offset: u64, length: u64) -> Result<Vec<u8>> {
        self.fetch(path, FileAction::Read { offset, length: Some(length) }).await
    }

    /// Streams a file to `out`, and returns its size.
    pub async fn read_to(&self, path: &str, out: impl AsyncWrite + Unpin) -> Result<u64> {
        self.download(path, FileAction::Read { offset: 0, length: None }, out, u64::MAX).await
    }

    /// Makes `content` the file's content. An existing file keeps its mode, and a link is written through.
    pub async fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.write_from(path, content.as_ref()).await.map(drop)
    }

    /// As [`write`](Self::write), from a stream. Returns the size.
    pub async fn write_from(&self, path: &str, content: impl AsyncRead + Unpin) -> Result<u64> {
        self.upload(path, FileAction::Write, content).await
    }

    /// As [`write`](Self::write), but a [`Conflict`](ErrorKind::Conflict) if the file no longer holds `old`.
    #[doc(hidden)]
    pub async fn replace(&self, path: &str, old: &[u8], new: &[u8]) -> Result<()> {
        let digest = sha256_hex(old);
        self.upload(path, FileAction::Replace { digest }, new).await.map(drop)
    }

    /// Describes a path, without following a link at its end.
    pub async fn stat(&self, path: &str) -> Result<FileInfo> {
        self.describe(path, FileAction::Stat).await?.pop().ok_or_else(|| unreadable(path))
    }

    /// A directory's entries, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<FileInfo>> {
        let mut entries = self.describe(path, FileAction::List).await?;
        entries.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(entries)
    }

    /// What is in a directory and in those below it, down to `depth`, by path. Its description may take `max_bytes`.
    #[doc(hidden)]
    pub async fn walk(&self, path: &str, depth: u32, max_bytes: u64) -> Result<Vec<FileInfo>> {
        let mut lines = Vec::new();
        self.download(path, FileAction::Walk { depth }, &mut lines, max_bytes).await?;
        let mut entries = read_entries(path, &lines)?;
        entries.sort_by(|a, b| Path::new(a.path()).cmp(Path::new(b.path())));
        Ok(entries)
    }

    /// Whether anything is at `path`, even a link that leads nowhere.
    pub async fn exists(&self, path: &str) -> Result<bool> {
        match self.stat(path).await {
            Err(error) if error.kind() == ErrorKind::NotFound && self.stat("/").await.is_ok() => {
                Ok(false)
            }
            Err(error) if is_below_a_file(&error) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// Makes a directory, and those above it, unless it is there.
    pub async fn mkdir(&self, path: &str) -> Result<()> {
        self.fetch(path, FileAction::Mkdir).await.map(drop)
    }

    /// Gives a file or a directory another name on the same file system, in one step. A file that has that name is replaced.
    pub async fn rename(&self, source: &str, target: &str) -> Result<()> {
        self.fetch(source, FileAction::Rename { to: check_text("the new path", target.into())? })
            .await
            .map(drop)
    }

    /// Removes a file, a link or an empty directory.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.fetch(path, FileAction::Remove { recursive: false }).await.map(drop)
    }

    /// Removes a path and all that is below it.
    pub async fn remove_all(&self, path: &str) -> Result<()> {
        self.fetch(path, FileAction::Remove { recursive: true }).await.map(drop)
    }

    /// The user, the directory that a relative path starts at, and the path, as a request has them.
    pub(super) fn place(&self, path: &str) -> Result<(Option<String>, String, String)> {
        let user = self.user.clone().map(|user| check_text("the user", user)).transpose()?;
        let cwd = self.sandbox.context().call.cwd.clone().unwrap_or_default();
        Ok((user, cwd, check_text("the path", path.into())?))
    }

    async fn begin(&self, path: &str, action: FileAction) -> Result<Exchange> {
        let (user, cwd, path) = self.place(path)?;
        let request = Request::File { user, cwd, path, action, privileged: self.privileged };
        self.sandbox.exchange(request, &[]).await
    }

    async fn fetch(&self, path: &str, action: FileAction) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.download(path, action, &mut bytes, MAX_IN_MEMORY).await?;
        Ok(bytes)
    }

    async fn describe(&self, path: &str, action: FileAction) -> Result<Vec<FileInfo>> {
        read_entries(path, &self.fetch(path, action).await?)
    }

    pub(super) async fn download(
        &self,
        path: &str,
        action: FileAction,
        mut out: impl AsyncWrite + Unpin,
        max_bytes: u64,
    ) -> Result<u64> {
        let mut exchange = self.begin(path, action).await?;
        let meter = Meter::new(self.sandbox.context(), format!("copying {path}"));
        let failed = |error| host_error(format_args!("cannot pass on {path}"), error);
        loop {
            match exchange.next(Some(STALL_TIMEOUT)).await? {
                Packet::Data(bytes) if meter.add(bytes.len()) > max_bytes => {
                    let message = format!("{path} is over the limit of {} MiB", max_bytes >> 20);
                    let hint = "read a range of it, or stream it";
                    return Err(Error::new(ErrorKind::LimitExceeded, message, hint));
                }
                Packet::Data(bytes) => out.write_all(&bytes).await.map_err(failed)?,
                packet if exchange.decode(&packet).await? == Reply::Done => {
                    return out.flush().await.map(|()| meter.finish()).map_err(failed);
                }
                _ => return Err(exchange.unexpected().await),
            }
        }
    }

    pub(super) async fn upload(
        &self,
        path: &str,
        action: FileAction,
        mut content: impl AsyncRead + Unpin,
    ) -> Result<u64> {
        let mut exchange = self.begin(path, action).await?;
        let meter = Meter::new(self.sandbox.context(), format!("copying {path}"));
        let mut buffer = vec![0; MAX_PAYLOAD];
        loop {
            let length = tokio::select! {
                read = content.read(&mut buffer) => read.map_err(|error| host_error(format_args!("cannot read what is meant for {path}"), error))?,
                () = exchange.sender.interrupted() => break,
            };
            let send = async {
                if length == 0 {
                    exchange.sender.message(&Input::End).await
                } else {
                    exchange.sender.data(&buffer[..length]).await
                }
            };
            match timeout(STALL_TIMEOUT, send).await {
                Ok(Ok(())) if length > 0 => drop(meter.add(length)),
                // If the guest has closed the channel, its reply says why.
                Ok(_) => break,
                Err(_) => return Err(exchange.broken(LinkError::Silent).await),
            }
        }
        expect_reply!(exchange, Reply::Done => meter.finish())
    }
}

fn read_entries(path: &str, lines: &[u8]) -> Result<Vec<FileInfo>> {
    let entries = serde_json::Deserializer::from_slice(lines).into_iter();
    entries.map(|entry| entry.map(FileInfo).map_err(|_| unreadable(path))).collect()
}

fn unreadable(path: &str) -> Error {
    let message = format!("the guest's description of {path} cannot be read");
    Error::new(ErrorKind::EngineUnavailable, message, "{stop} restarts the sandbox")
}

fn is_below_a_file(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<std::io::Error>());
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::NotADirectory)
}
