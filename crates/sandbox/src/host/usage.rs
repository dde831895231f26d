//! Measures what a sandbox uses from outside, with no call to its engine.

use std::path::Path;

pub const CGROUPS: &str = "/sys/fs/cgroup";

/// Finds a container's cgroup, where Docker and Podman put it with and without systemd and root.
pub fn cgroup_of(id: &str, uid: u32) -> Option<String> {
    if id.len() != 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let own = format!("user.slice/user-{uid}.slice/user@{uid}.service/user.slice");
    let groups = [
        format!("docker/{id}"),
        format!("system.slice/docker-{id}.scope"),
        format!("libpod_parent/libpod-{id}"),
        format!("machine.slice/libpod-{id}.scope"),
        format!("{own}/docker-{id}.scope"),
        format!("{own}/libpod-{id}.scope"),
    ];
    let roots = [Path::new(CGROUPS), &Path::new(CGROUPS).join("memory")];
    groups.into_iter().find(|group| roots.iter().any(|root| root.join(group).exists()))
}
