//! Finding out what a sandbox uses from outside, with no call to its engine.

use std::collections::HashSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use super::files::unless_absent;

pub const CGROUPS: &str = "/sys/fs/cgroup";
/// A sandbox can make files faster than they are counted.
const PATIENCE: Duration = Duration::from_secs(10);

/// Looks where Docker and Podman put a container's, with and without systemd and root.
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
    let exists = |group: &String| {
        ["", "memory"]
            .iter()
            .any(|controller| Path::new(CGROUPS).join(controller).join(group).exists())
    };
    groups.into_iter().find(exists)
}

/// As `du` counts. It opens no file, and goes through no link.
pub fn size_of(top: &Path) -> io::Result<u64> {
    let (started, mut pending) = (Instant::now(), vec![top.to_owned()]);
    let (mut blocks, mut linked) = (top.symlink_metadata()?.blocks(), HashSet::new());
    while let Some(dir) = pending.pop() {
        for entry in unless_absent(dir.read_dir())?.into_iter().flatten() {
            let entry = entry?;
            let Some(file) = unless_absent(entry.metadata())? else { continue };
            if file.is_dir() {
                pending.push(entry.path());
            }
            if file.is_dir() || file.nlink() == 1 || linked.insert(file.ino()) {
                blocks += file.blocks();
            }
            if started.elapsed() > PATIENCE {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
    Ok(blocks * 512)
}
