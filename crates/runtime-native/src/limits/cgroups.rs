//! The cgroups that the caller makes itself, for memory, CPU and pid limits.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::Pid;
use sandbox_domain::plan::limits::Limits;

use super::cgroupfs::{AVAILABLE, CONTROLLERS, ROOT, SYSTEMD_RUNS, is_writable, listed_in};
use super::delegation::ParentCgroup;

const JAVA_NEEDS: [&str; 4] = ["cpu", "cpuacct", "cpuset", "memory"];
const PERIOD_MICROS: u64 = 100_000;

/// A cgroup, and the controllers that it has.
#[derive(Debug, PartialEq)]
pub struct Cgroup {
    pub path: PathBuf,
    controllers: Vec<&'static str>,
    /// In cgroup v2, the group that must hand those controllers down. `None` in v1.
    unified: Option<ParentCgroup>,
}

/// The controllers that enforce these limits.
pub fn controllers_for(limits: &Limits) -> Vec<&'static str> {
    let all = [
        ("cpu", limits.cpus.is_some()),
        ("memory", limits.memory.is_some()),
        ("pids", limits.pids.is_some()),
    ];
    all.into_iter().filter_map(|(controller, is_set)| is_set.then_some(controller)).collect()
}

/// The cgroups below which the caller may make its own.
pub struct Hierarchy(Vec<Cgroup>);

impl Hierarchy {
    pub fn find() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Self::within(ROOT.as_ref(), &membership, Path::new(SYSTEMD_RUNS).exists())
    }

    /// Reads `membership`, as in /proc/self/cgroup, for the tree that is mounted at `root`.
    fn within(root: &Path, membership: &str, has_systemd: bool) -> Self {
        let parent = |line: &str| {
            let (names, path) = line.split_once(':')?.1.split_once(':')?;
            let path = path.trim_start_matches('/');
            if names.is_empty() {
                let parent = ParentCgroup::find(root, &root.join(path), has_systemd)?;
                return Some(Cgroup {
                    path: parent.path.clone(),
                    controllers: listed_in(&parent.path, AVAILABLE),
                    unified: Some(parent),
                });
            }
            let is_named = |name: &&str| names.split(',').any(|found| found == *name);
            let controllers: Vec<_> = CONTROLLERS.into_iter().filter(is_named).collect();
            let path = root.join(controllers.first()?).join(path);
            is_writable(&path).then_some(Cgroup { path, controllers, unified: None })
        };
        Self(membership.lines().filter_map(parent).collect())
    }

    /// Removes the groups whose names start with `prefix`, unless a process is in them.
    pub fn remove_empty(&self, prefix: &str) {
        let listings = self.0.iter().filter_map(|group| fs::read_dir(&group.path).ok());
        for entry in listings.flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                // The kernel refuses one that is in use.
                let _ = fs::remove_dir(entry.path());
            }
        }
    }

    pub fn controls(&self, controller: &str) -> bool {
        self.0.iter().any(|group| group.controllers.contains(&controller))
    }

    /// The groups that give a sandbox the `wanted` controllers, not yet made.
    pub fn groups(self, name: &str, wanted: &[&str]) -> Vec<Cgroup> {
        let is_needed = |group: &Cgroup| group.controllers.iter().any(|name| wanted.contains(name));
        let needed = self.0.into_iter().filter(is_needed);
        needed.map(|group| Cgroup { path: group.path.join(name), ..group }).collect()
    }
}

/// A hierarchy of cgroup v1 in which a sandbox has no group of its own, and which Java must find mounted.
///
/// Java takes itself to have no limits unless the mount table has all four of [`JAVA_NEEDS`]. A group in
/// each would add over a millisecond to a start. So the caller's group is mounted, and then covered,
/// since the host's other cgroups are below it.
#[derive(Debug, PartialEq)]
pub struct Placeholder {
    pub source: PathBuf,
    pub target: String,
}

/// The placeholders for a sandbox that has these groups.
pub fn placeholders<'a>(own: impl Iterator<Item = &'a Cgroup>) -> Vec<Placeholder> {
    let in_v1 = own.filter(|group| group.unified.is_none());
    let limited: Vec<_> = in_v1.flat_map(|group| &group.controllers).copied().collect();
    if !limited.iter().any(|controller| JAVA_NEEDS.contains(controller)) {
        return Vec::new();
    }
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut found = placeholders_beside(&limited, &membership);
    found.retain(|placeholder| placeholder.source.exists());
    found
}

fn placeholders_beside(limited: &[&str], membership: &str) -> Vec<Placeholder> {
    let placeholder = |line: &str| {
        let (names, path) = line.split_once(':')?.1.split_once(":/")?;
        if names.split(',').any(|name| limited.contains(&name)) {
            return None;
        }
        let name = names.split(',').find(|name| JAVA_NEEDS.contains(name))?;
        let target = format!("{ROOT}/{name}");
        Some(Placeholder { source: Path::new(&target).join(path), target })
    };
    membership.lines().filter_map(placeholder).collect()
}

/// The groups that were made for the sandbox whose first process is `pid`. They are named for its id, which has an `@`.
pub fn own_groups_of(pid: Pid) -> Vec<PathBuf> {
    let membership =
        fs::read_to_string(format!("/proc/{}/cgroup", pid.as_raw_nonzero())).unwrap_or_default();
    let group = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let incarnation = path.rsplit_once('@')?.1;
        let is_ours = incarnation.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_ours.then(|| Path::new(ROOT).join(controllers).join(path))
    };
    membership.lines().filter_map(group).collect()
}

impl Cgroup {
    /// Makes it, and returns the file to which a process writes `0` to join.
    pub fn create(&self, limits: &Limits) -> io::Result<File> {
        if let Some(parent) = &self.unified {
            parent.enable(&controllers_for(limits))?;
        }
        fs::create_dir_all(&self.path)?;
        let set = |file: &str, value: &dyn std::fmt::Display| {
            fs::write(self.path.join(file), value.to_string())
        };
        let has = |controller| self.controllers.contains(&controller);
        if let Some(memory) = limits.memory.filter(|_| has("memory")) {
            let (limit, swap, swap_value) = if self.unified.is_some() {
                ("memory.max", "memory.swap.max", 0)
            } else {
                ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", memory.0)
            };
            set(limit, &memory.0)?;
            // A kernel that does not account for swap lacks the file.
            if self.path.join(swap).exists() {
                set(swap, &swap_value)?;
            }
        }
        if let Some(cpus) = limits.cpus.filter(|_| has("cpu")) {
            let quota = u64::from(cpus.0) * PERIOD_MICROS / 1000;
            if self.unified.is_some() {
                set("cpu.max", &format!("{quota} {PERIOD_MICROS}"))
            } else {
                set("cpu.cfs_quota_us", &quota)
            }?;
        }
        if let Some(pids) = limits.pids.filter(|_| has("pids")) {
            set("pids.max", &pids)?;
        }
        // A thread that moves itself through `tasks` spares the kernel a global lock, and us 10 ms.
        File::create(self.path.join(if self.unified.is_some() { "cgroup.procs" } else { "tasks" }))
    }

    /// The paths in the sandbox at which the guest looks for it.
    pub fn targets(&self) -> Vec<String> {
        if self.unified.is_some() {
            vec![ROOT.into()]
        } else {
            self.controllers.iter().map(|controller| format!("{ROOT}/{controller}")).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use sandbox_domain::settings::units::{ByteSize, Cpus};

    use super::*;
    use crate::limits::cgroupfs::ENABLED;

    #[test]
    fn in_v1_controllers_that_are_mounted_together_share_a_placeholder_or_a_group() {
        let membership = "5:pids:/a\n4:memory:/a\n3:cpu,cpuacct:/a\n2:cpuset:/\n1:blkio:/\n0::/a\n";
        let targets = |limited: &[&str]| -> Vec<String> {
            let found = placeholders_beside(limited, membership);
            found.iter().map(|one| one.target.replace(ROOT, "")).collect()
        };
        assert_eq!(targets(&["memory", "pids"]), ["/cpu", "/cpuset"]);
        assert_eq!(targets(&["cpu"]), ["/memory", "/cpuset"]);
    }

    #[test]
    fn in_v2_the_limits_go_below_the_nearest_cgroup_that_delegates() {
        let root = tempfile::tempdir().unwrap();
        let parent = root.path().join("user");
        fs::create_dir_all(parent.join("own")).unwrap();
        for (file, content) in
            [("cgroup.procs", ""), (AVAILABLE, "cpu memory pids"), (ENABLED, "memory pids")]
        {
            fs::write(parent.join(file), content).unwrap();
        }
        let limits = Limits {
            memory: Some(ByteSize(64)),
            pids: Some(32),
            cpus: Some(Cpus(500)),
            disk: None,
        };
        let hierarchy = Hierarchy::within(root.path(), "0::/user/own\n", false);
        hierarchy.groups("box", &controllers_for(&limits))[0].create(&limits).unwrap();
        assert_eq!(
            [ENABLED, "box/memory.max", "box/pids.max", "box/cpu.max"]
                .map(|file| fs::read_to_string(parent.join(file)).unwrap()),
            ["+cpu", "64", "32", "50000 100000"]
        );
    }
}
