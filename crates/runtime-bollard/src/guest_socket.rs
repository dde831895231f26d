//! Connecting straight to a guest's own socket, which root on the engine's machine finds under /proc.
//!
//! It spares the start of an exec, and three processes for each message. Whenever anything is not as
//! expected there is no answer, and the caller takes an exec.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use serde_json::Value;
use tokio::net::UnixStream;

const SOCKET_DIR: &str = ".sandbox/run";
/// How long to wait for the socket. A guest that has just been started listens within a few milliseconds.
const LISTEN_TIMEOUT: Duration = Duration::from_millis(50);

/// Whether Docker's own daemon listens at `host`, and this process could follow it into a container.
/// A proxy in front of the daemon may be there to keep watch, and is not gone around.
pub async fn is_allowed(host: &str) -> bool {
    let Some(path) = host.strip_prefix("unix://") else { return false };
    if !rustix::process::geteuid().is_root() {
        return false;
    }
    let listener = UnixStream::connect(path).await.ok().and_then(|socket| peer_of(&socket));
    let name = listener.and_then(|pid| fs::read_to_string(format!("/proc/{pid}/comm")).ok());
    matches!(name.as_deref(), Some("dockerd\n" | "systemd\n"))
}

/// Connects to the guest in the container whose inspection is `container`.
pub async fn connect(container: &Value) -> Option<UnixStream> {
    let (id, state) = (container["Id"].as_str()?, &container["State"]);
    if state["Status"] != "running" {
        return None;
    }
    let root = File::open(format!("/proc/{}/root", state["Pid"].as_u64()?)).ok()?;
    let dir = open_beneath(&root, SOCKET_DIR)?;
    let started = Instant::now();
    loop {
        if let Some(file) = open_beneath(&dir, "socket")
            && let Ok(socket) =
                UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).await
        {
            return is_in_container(peer_of(&socket)?, id).then_some(socket);
        }
        if started.elapsed() > LISTEN_TIMEOUT {
            return None;
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// Opens `path` without following a link. The sandbox chooses what is there, and a link would be read in the host's terms.
fn open_beneath(dir: &File, path: &str) -> Option<File> {
    let (flags, resolve) =
        (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
    openat2(dir, path, flags, Mode::empty(), resolve).ok().map(File::from)
}

fn peer_of(socket: &UnixStream) -> Option<i32> {
    socket.peer_cred().ok()?.pid()
}

/// Whether the process is in the container, and in our user namespace. In another, the guest would not know us for root.
fn is_in_container(pid: i32, id: &str) -> bool {
    let process = Path::new("/proc").join(pid.to_string());
    let users = |process: &Path| fs::read_link(process.join("ns/user")).ok();
    fs::read_to_string(process.join("cgroup")).is_ok_and(|groups| groups.contains(id))
        && users(&process) == users(Path::new("/proc/self"))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn a_link_in_the_sandbox_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("real")).unwrap();
        let _listener = UnixListener::bind(dir.path().join("real/socket")).unwrap();
        std::os::unix::fs::symlink("real", dir.path().join("linked")).unwrap();
        std::os::unix::fs::symlink("real/socket", dir.path().join("socket")).unwrap();
        let root = File::open(dir.path()).unwrap();
        assert!(open_beneath(&root, "real/socket").is_some());
        assert!(open_beneath(&root, "linked/socket").is_none());
        assert!(open_beneath(&root, "socket").is_none());
    }

    #[test]
    fn a_listener_outside_the_container_is_not_taken_for_its_guest() {
        assert!(!is_in_container(std::process::id() as i32, &"f".repeat(64)));
    }

    #[tokio::test]
    async fn a_proxy_in_front_of_the_daemon_is_not_gone_around() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("proxy.sock");
        let _proxy = UnixListener::bind(&path).unwrap();
        assert!(!is_allowed(&format!("unix://{}", path.display())).await);
    }
}
