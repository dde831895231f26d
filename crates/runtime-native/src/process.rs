//! A sandbox's first process, as later callers find it. When it dies the kernel ends all the others.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use sandbox_domain::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

const GRACE_SECONDS: i64 = 10;

#[derive(Serialize, Deserialize)]
pub struct Process {
    pid: i32,
    /// With `scope`, this tells the process from a later one with its pid.
    start_time: u64,
    /// The machine's boot, and the pid namespace in which `pid` counts.
    scope: String,
    cgroups: Vec<PathBuf>,
}

fn scope() -> String {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid").unwrap_or_default().display())
}

/// `None` for a process that is dead, reaped or not.
fn start_time(pid: i32) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(18)?.parse().ok()
}

impl Process {
    pub fn new(pid: Option<Pid>, cgroups: Vec<PathBuf>) -> Self {
        let pid = Pid::as_raw(pid);
        Self { pid, start_time: start_time(pid).unwrap_or(0), scope: scope(), cgroups }
    }

    pub fn load(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(folder.join("process.json")).ok()?).ok()
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        fs::write(folder.join("process.part"), serde_json::to_vec(self)?)?;
        fs::rename(folder.join("process.part"), folder.join("process.json"))
    }

    pub fn is_visible(&self) -> bool {
        self.scope == scope()
    }

    pub fn is_alive(&self) -> bool {
        start_time(self.pid) == Some(self.start_time) && self.is_visible()
    }

    /// A descriptor that can only ever name this process.
    fn handle(&self) -> Option<OwnedFd> {
        pidfd_open(Pid::from_raw(self.pid.max(0))?, PidfdFlags::empty())
            .ok()
            .filter(|_| self.is_alive())
    }

    pub fn end(&self, gently: bool) -> Result<()> {
        if let Some(handle) = self.handle() {
            let ends_by = |signal| {
                let _ = pidfd_send_signal(&handle, signal);
                let wait = || {
                    poll(
                        &mut [PollFd::new(&handle, PollFlags::IN)],
                        Some(&Timespec { tv_sec: GRACE_SECONDS, tv_nsec: 0 }),
                    )
                };
                rustix::io::retry_on_intr(wait) == Ok(1)
            };
            if !(gently && ends_by(Signal::TERM) || ends_by(Signal::KILL)) {
                let message = format!("the sandbox's process {} does not end", self.pid);
                return Err(Error::new(
                    ErrorKind::EngineUnavailable,
                    message,
                    "it may be waiting on a mount that hangs; try again once that answers",
                ));
            }
        }
        for cgroup in &self.cgroups {
            let _ = fs::remove_dir(cgroup);
        }
        Ok(())
    }
}
