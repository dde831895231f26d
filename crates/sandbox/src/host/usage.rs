//! Measures what a sandbox uses from outside, with no call to its engine.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use sandbox_fs::{Step, Walk, unless_absent};

pub const CGROUPS: &str = "/sys/fs/cgroup";
/// How long [`size_of`] may count, since a sandbox can make files faster than they are counted.
const SIZE_TIMEOUT: Duration = Duration::from_secs(10);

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

/// The bytes that `top` takes, as `du` counts. It opens no file, and follows no link.
pub fn size_of(top: &Path) -> io::Result<u64> {
    let (started, mut walk) = (Instant::now(), Walk::at(top));
    let (mut blocks, mut linked) = (None, HashSet::new());
    while let Some(step) = walk.step()? {
        let Step::Entry(entry) = step else { continue };
        let Some(stat) = walk.dir().stat(&entry.name)? else { continue };
        if entry.is_dir() || stat.st_nlink == 1 || linked.insert(stat.st_ino) {
            *blocks.get_or_insert(0) += stat.st_blocks.unsigned_abs();
        }
        if entry.is_dir() {
            unless_absent(walk.enter(&entry))?;
        }
        if started.elapsed() > SIZE_TIMEOUT {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(blocks.ok_or(io::ErrorKind::NotFound)? * 512)
}
