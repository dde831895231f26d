//! A sandbox's first process, as later callers find it. When it dies the kernel ends all the others.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::unless_absent;
use serde::{Deserialize, Serialize};

use crate::errors::failed;

const EXIT_TIMEOUT_SECONDS: i64 = 10;

/// The content of `process.json`.
#[derive(Serialize, Deserialize)]
pub struct InitProcess {
    pid: i32,
    /// With `scope`, this tells the process from a later one with its pid.
    start_time: u64,
    /// The machine's boot, and the pid namespace in which `pid` counts.
    scope: String,
    cgroups: Vec<PathBuf>,
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().into())
}

fn scope() -> io::Result<String> {
    Ok(format!("{} {}", boot_id()?, fs::read_link("/proc/self/ns/pid")?.display()))
}

/// A file's content, or `None` if there is no such file or process. Any other error may pass, and proves nothing.
pub fn read_if_there(path: impl AsRef<Path>) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => Ok(None),
        Err(error) => Err(error),
    }
}

/// When the process started, in clock ticks since boot. `None` if it is dead, reaped or not.
fn start_time(pid: i32) -> io::Result<Option<u64>> {
    let parse = |stat: Vec<u8>| {
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        fields.nth(18)?.parse().ok()
    };
    Ok(read_if_there(format!("/proc/{pid}/stat"))?.and_then(parse))
}

impl InitProcess {
    pub fn new(pid: Option<Pid>, cgroups: Vec<PathBuf>) -> io::Result<Self> {
        let pid = Pid::as_raw(pid);
        Ok(Self { pid, start_time: start_time(pid)?.unwrap_or(0), scope: scope()?, cgroups })
    }

    /// Reads it from a sandbox's directory. `None` if the sandbox has never been started, or the file is damaged.
    pub fn load(dir: &Path) -> io::Result<Option<Self>> {
        Ok(read_if_there(dir.join("process.json"))?
            .and_then(|json| serde_json::from_slice(&json).ok()))
    }

    /// Replaces the file in one step or, if the disk is full, overwrites it. The caller holds the sandbox's lock.
    pub fn save(&self, dir: &Path) -> io::Result<()> {
        let (new, path) = (dir.join("process.new"), dir.join("process.json"));
        let json = serde_json::to_string(self)?;
        if let Err(error) = fs::write(&new, &json) {
            let _ = fs::remove_file(new);
            if !matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                return Err(error);
            }
            // A sandbox that filled the disk must start, to free it. The old file has its room already.
            let Ok(mut old) = fs::File::options().write(true).open(path) else { return Err(error) };
            let width = (old.metadata()?.len() as usize).min(u16::MAX.into());
            return io::Write::write_all(&mut old, format!("{json:width$}").as_bytes());
        }
        // ext4 writes a file out at once if it is renamed over another. This one means nothing after a power cut.
        match renameat_with(CWD, &new, CWD, &path, RenameFlags::EXCHANGE) {
            Ok(()) => fs::remove_file(new),
            Err(_) => fs::rename(new, path),
        }
    }

    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.max(0))
    }

    /// Whether its pid counts in this boot and pid namespace.
    pub fn is_visible(&self) -> io::Result<bool> {
        Ok(self.scope == scope()?)
    }

    pub fn is_alive(&self) -> io::Result<bool> {
        Ok(start_time(self.pid)? == Some(self.start_time) && self.is_visible()?)
    }

    /// A descriptor that can only ever name this process.
    pub fn handle(&self) -> io::Result<Option<OwnedFd>> {
        let Some(pid) = self.pid() else { return Ok(None) };
        let opened = pidfd_open(pid, PidfdFlags::empty());
        Ok(if self.is_alive()? { Some(opened?) } else { None })
    }

    /// Kills it, if `graceful` only after SIGTERM has failed, and removes its cgroups.
    pub fn end(&self, graceful: bool) -> Result<()> {
        let handle = self.handle().map_err(|error| failed("/proc".as_ref(), error))?;
        if let Some(handle) = handle {
            let ends_by = |signal| {
                // The wait shows whether it has ended.
                let _ = pidfd_send_signal(&handle, signal);
                let timeout = Timespec { tv_sec: EXIT_TIMEOUT_SECONDS, tv_nsec: 0 };
                let wait = || poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&timeout));
                rustix::io::retry_on_intr(wait) == Ok(1)
            };
            if !(graceful && ends_by(Signal::TERM) || ends_by(Signal::KILL)) {
                let message = format!("the sandbox's process {} does not end", self.pid);
                let hint = "it may be waiting on a mount that hangs; try again once that answers";
                return Err(Error::new(ErrorKind::EngineUnavailable, message, hint));
            }
        }
        for cgroup in &self.cgroups {
            if let Err(error) = unless_absent(fs::remove_dir(cgroup)) {
                tracing::debug!(?cgroup, %error, "a cgroup stays");
            }
        }
        Ok(())
    }
}
