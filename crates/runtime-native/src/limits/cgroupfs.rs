//! Reading the kernel's cgroup file system.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::process::Pid;

pub const ROOT: &str = "/sys/fs/cgroup";
pub const CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];
/// The file of cgroup v2 that lists a group's controllers.
pub const AVAILABLE: &str = "cgroup.controllers";
/// The file that lists the controllers that its children have.
pub const ENABLED: &str = "cgroup.subtree_control";
/// A directory that exists if systemd runs, as `sd_booted` has it.
pub const SYSTEMD_RUNS: &str = "/run/systemd/system";

pub fn is_unified() -> bool {
    Path::new(ROOT).join(AVAILABLE).exists()
}

/// A process's group in cgroup v2, relative to [`ROOT`].
pub fn unified_group_of(pid: Pid) -> Option<PathBuf> {
    let membership = fs::read_to_string(format!("/proc/{}/cgroup", pid.as_raw_nonzero())).ok()?;
    membership.lines().find_map(|line| line.strip_prefix("0::/")).map(PathBuf::from)
}

/// Those of [`CONTROLLERS`] that this file of the group names.
pub fn listed_in(group: &Path, file: &str) -> Vec<&'static str> {
    let listed = fs::read_to_string(group.join(file)).unwrap_or_default();
    let is_listed = |name: &&str| listed.split_whitespace().any(|found| found == *name);
    CONTROLLERS.into_iter().filter(is_listed).collect()
}

pub fn is_writable(group: &Path) -> bool {
    [group, &group.join("cgroup.procs")].iter().all(|path| access(*path, Access::WRITE_OK).is_ok())
}
