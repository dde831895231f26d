//! The way by which this caller can give a sandbox its limits.
//!
//! A user who is logged in or lingers gets a scope of that user's systemd, and root gets one of the system's. A service
//! with `Delegate=yes` gets a group inside the service, whose own processes move to the subgroup `supervisor`. With no
//! systemd, the group is below the nearest one that the caller may divide. For root on cgroup v1, it is below the
//! caller's, with or without systemd.

use std::path::Path;

use sandbox_domain::plan::limits::Limits;
use sandbox_domain::{Error, Result};

use super::cgroupfs;
use super::cgroups::{self, Cgroup, Hierarchy};
use super::systemd::Manager;

/// Who makes a sandbox's cgroups.
pub enum Limiter {
    /// We do, in a tree that may have no controller for us.
    Direct(Hierarchy),
    Systemd(Manager),
}

/// Where one start puts its sandbox.
pub enum Placement {
    /// In these cgroups, which are not yet made.
    Groups(Vec<Cgroup>),
    Scope(Manager),
}

impl Limiter {
    pub fn find() -> Self {
        let hierarchy = Hierarchy::find();
        if hierarchy.controls("memory") || !cgroupfs::is_unified() {
            return Self::Direct(hierarchy);
        }
        let own = cgroupfs::unified_group_of(rustix::process::getpid());
        own.and_then(|own| Manager::connect(&own)).map_or(Self::Direct(hierarchy), Self::Systemd)
    }

    pub fn controls(&self, controller: &str) -> bool {
        match self {
            Self::Direct(hierarchy) => hierarchy.controls(controller),
            Self::Systemd(manager) => manager.controllers.contains(&controller),
        }
    }

    /// What would give this caller the controllers that it lacks. `None` if it lacks none.
    pub fn remedy(&self) -> Option<&'static str> {
        if cgroupfs::CONTROLLERS.iter().all(|controller| self.controls(controller)) {
            return None;
        }
        let is_root = rustix::process::geteuid().is_root();
        Some(match self {
            Self::Systemd(_) if !is_root => {
                "run `sudo systemctl edit user@.service`, add `Delegate=cpu memory pids` under `[Service]`, and log in again"
            }
            _ if is_root => {
                "give this machine or container a writable /sys/fs/cgroup with the cpu, memory and pids controllers"
            }
            _ if !cgroupfs::is_unified() => {
                "on cgroup v1 only root sets limits, so run as root, run an image on an engine, or boot with cgroup v2"
            }
            _ if Path::new(cgroupfs::SYSTEMD_RUNS).exists() => {
                "run in a login session or a service with `Delegate=yes`, or run `loginctl enable-linger` once"
            }
            _ => "run as root, in a cgroup that is delegated to you, or with an image on an engine",
        })
    }

    /// Chooses the place of the sandbox with this id. It is an error if one of its limits cannot be set from here.
    pub fn place(self, id: &str, limits: &Limits) -> Result<Placement> {
        let wanted = cgroups::controllers_for(limits);
        if let Some(missing) = wanted.iter().find(|controller| !self.controls(controller)) {
            let remedy = self.remedy().unwrap_or_default();
            return Err(Error::unsupported(
                format!("this sandbox has a {missing} limit, which this caller cannot set"),
                format!("{remedy}; or use {{remove}} to have one without that limit"),
            ));
        }
        Ok(match self {
            Self::Direct(hierarchy) => Placement::Groups(hierarchy.groups(id, &wanted)),
            Self::Systemd(_) if wanted.is_empty() => Placement::Groups(Vec::new()),
            Self::Systemd(manager) => Placement::Scope(manager),
        })
    }
}
