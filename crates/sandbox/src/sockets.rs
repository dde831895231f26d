//! The sockets of relays and gates, which lie in the state directory.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_domain::{Error, ErrorKind};
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::host::uid;

/// The longest path of a socket on macOS. Linux takes four bytes more.
const MAX_PATH: usize = 103;

/// A path to a socket that is short enough to bind and connect to, for as long as this lives.
pub struct Address {
    pub path: PathBuf,
    _dir: File,
    _link: Option<TempDir>,
}

impl Address {
    fn of(dir: &Path, socket: &str) -> io::Result<Self> {
        if !cfg!(target_os = "linux") {
            return Self::without_proc(dir, socket);
        }
        let dir = File::open(dir)?;
        let path = format!("/proc/self/fd/{}/{socket}", dir.as_raw_fd()).into();
        Ok(Self { path, _dir: dir, _link: None })
    }

    /// The address where there is no `/proc`. A long path is reached through a link, in a directory that no other user can change.
    fn without_proc(dir: &Path, socket: &str) -> io::Result<Self> {
        let (open, path) = (File::open(dir)?, dir.join(socket));
        if path.as_os_str().len() <= MAX_PATH {
            return Ok(Self { path, _dir: open, _link: None });
        }
        // Not the usual temporary directory, whose own path has 50 bytes on macOS.
        let short = tempfile::tempdir_in("/tmp")?;
        let link = short.path().join("to");
        std::os::unix::fs::symlink(dir, &link)?;
        Ok(Self { path: link.join(socket), _dir: open, _link: Some(short) })
    }
}

/// Listens on `socket` in `dir`. The caller holds that socket's lock, so one that is there is a dead server's.
pub fn listen(dir: &Path, socket: &str) -> sandbox_domain::Result<(UnixListener, Address)> {
    let bind = || {
        let address = Address::of(dir, socket)?;
        sandbox_fs::unless_absent(std::fs::remove_file(&address.path))?;
        Ok((UnixListener::bind(&address.path)?, address))
    };
    bind().map_err(|error: io::Error| {
        let message = format!("cannot listen on {}: {error}", dir.join(socket).display());
        Error::new(ErrorKind::StartFailed, message, "check `state_dir`").caused_by(error)
    })
}

/// Accepts a connection. `None` if it is another user's, or after a pause if the process is out of descriptors.
pub async fn accept(listener: &UnixListener) -> Option<UnixStream> {
    let accepted = listener.accept().await;
    if accepted.is_err() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    accepted.ok().map(|(stream, _)| stream).filter(is_own)
}

/// Connects to `socket` in `dir`. `None` unless a process of this user's listens there.
pub async fn connect(dir: &Path, socket: &str) -> Option<BufReader<UnixStream>> {
    let address = Address::of(dir, socket).ok()?;
    UnixStream::connect(&address.path).await.ok().filter(is_own).map(BufReader::new)
}

/// Reads one line of JSON. `None` if the stream ends first, or the line is not a `T`.
pub async fn read_line<T: DeserializeOwned>(stream: &mut BufReader<UnixStream>) -> Option<T> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line).await.ok()?;
    serde_json::from_slice(&line).ok()
}

/// Whether the other end is a process of this user's.
fn is_own(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == uid())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_socket_with_a_long_path_is_reached_where_there_is_no_proc() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("a".repeat(120));
        std::fs::create_dir(&dir).unwrap();
        let [server, client] = [(); 2].map(|()| Address::without_proc(&dir, "socket").unwrap());
        let _listener = UnixListener::bind(&server.path).unwrap();
        UnixStream::connect(&client.path).unwrap();
        let link = server.path.parent().unwrap().to_owned();
        drop(server);
        assert!(!link.exists() && dir.join("socket").exists());
    }
}
