//! Tells which limit a command ran into, from the kernel's counters and never from its output.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use sandbox_protocol::Finding;

/// The cgroup's counters, kept open, and the directories that are in memory.
pub struct LimitMonitor {
    oom_kills: Option<File>,
    refused_forks: Option<File>,
    pids: Option<File>,
    max_pids: Option<u64>,
    scratch: Vec<String>,
}

/// The counters at the start of a command.
#[derive(Clone, Copy)]
pub struct LimitCounters {
    oom_kills: Option<u64>,
    refused_forks: Option<u64>,
}

impl LimitMonitor {
    pub fn open(scratch: Vec<String>) -> Self {
        let open = |v2: &str, v1: &str| {
            File::open(format!("/sys/fs/cgroup/{v1}"))
                .or_else(|_| File::open(format!("/sys/fs/cgroup/{v2}")))
                .ok()
        };
        Self {
            oom_kills: open("memory.events", "memory/memory.oom_control"),
            refused_forks: open("pids.events", "pids/pids.events"),
            pids: open("pids.current", "pids/pids.current"),
            max_pids: read(open("pids.max", "pids/pids.max").as_ref(), ""),
            scratch,
        }
    }

    /// Whether `path` is in a directory that is in memory.
    pub fn is_scratch(&self, path: &Path) -> bool {
        let device = |path: &Path| path.metadata().ok().map(|file| file.dev());
        let own = path.ancestors().find_map(device);
        self.scratch.iter().any(|dir| device(dir.as_ref()) == own)
    }

    pub fn counters(&self) -> LimitCounters {
        LimitCounters {
            oom_kills: read(self.oom_kills.as_ref(), "oom_kill "),
            refused_forks: read(self.refused_forks.as_ref(), "max "),
        }
    }

    /// How many more processes fit, if there is a limit.
    pub fn free_pids(&self) -> Option<u64> {
        Some(self.max_pids?.saturating_sub(read(self.pids.as_ref(), "")?))
    }

    /// The limits that were reached since `before`. A full directory counts only for a command that `failed`.
    pub fn findings(&self, before: LimitCounters, failed: bool) -> Vec<Finding> {
        let now = self.counters();
        let mut findings = Vec::new();
        if now.refused_forks > before.refused_forks {
            findings.push(Finding::PidLimit);
        }
        if now.oom_kills > before.oom_kills {
            findings.push(Finding::MemoryLimit);
        }
        for path in self.scratch.iter().filter(|_| failed) {
            if rustix::fs::statvfs(path)
                .is_ok_and(|space| space.f_blocks > 0 && space.f_bavail == 0)
            {
                findings.push(Finding::ScratchFull { path: path.clone() });
            }
        }
        findings
    }
}

/// The number on the line that starts with `key`.
fn read(file: Option<&File>, key: &str) -> Option<u64> {
    let mut buffer = [0; 512];
    let length = file?.read_at(&mut buffer, 0).ok()?;
    let text = str::from_utf8(&buffer[..length]).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok())
}
