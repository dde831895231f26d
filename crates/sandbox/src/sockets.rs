//! The sockets of relays and gates, which lie in the state folder.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tokio::net::UnixStream;

use crate::host::uid;

/// On macOS; Linux takes four bytes more.
const LONGEST_PATH: usize = 103;

/// A path to a socket that is short enough to bind and connect to, for as long as this lives.
pub struct Address {
    pub path: PathBuf,
    #[cfg_attr(not(feature = "gate"), expect(dead_code, reason = "it is only held open"))]
    pub folder: File,
    _link: Option<TempDir>,
}

impl Address {
    pub fn of(folder: &Path, socket: &str) -> io::Result<Self> {
        if !cfg!(target_os = "linux") {
            return Self::without_proc(folder, socket);
        }
        let folder = File::open(folder)?;
        let path = format!("/proc/self/fd/{}/{socket}", folder.as_raw_fd()).into();
        Ok(Self { path, folder, _link: None })
    }

    /// A long path is reached through a link, in a folder that no other user can change.
    fn without_proc(folder: &Path, socket: &str) -> io::Result<Self> {
        let (open, path) = (File::open(folder)?, folder.join(socket));
        if path.as_os_str().len() <= LONGEST_PATH {
            return Ok(Self { path, folder: open, _link: None });
        }
        // Not the usual temporary folder, whose own path has 50 bytes on macOS.
        let short = tempfile::tempdir_in("/tmp")?;
        let link = short.path().join("to");
        std::os::unix::fs::symlink(folder, &link)?;
        Ok(Self { path: link.join(socket), folder: open, _link: Some(short) })
    }
}

pub fn is_own(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| peer.uid() == uid())
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn a_socket_with_a_long_path_is_reached_where_there_is_no_proc() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("a".repeat(120));
        std::fs::create_dir(&folder).unwrap();
        let [server, client] = [(); 2].map(|()| Address::without_proc(&folder, "socket").unwrap());
        let _listener = UnixListener::bind(&server.path).unwrap();
        UnixStream::connect(&client.path).unwrap();
        let link = server.path.parent().unwrap().to_owned();
        drop(server);
        assert!(!link.exists() && folder.join("socket").exists());
    }
}
