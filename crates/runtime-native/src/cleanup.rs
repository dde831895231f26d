//! Clearing what no listing shows: leftovers of a crash, damaged directories, and orphans, whose directory was deleted as they ran.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::Pid;
use sandbox_domain::Result;
use sandbox_domain::mounts::directories::GUEST_DIR;
use sandbox_domain::mounts::mountinfo::{self, MountPoint};

use crate::errors::failed;
use crate::init_process::InitProcess;
use crate::limits::cgroups::{self, Hierarchy};
use crate::sandbox_dir::{self, DirState, SandboxDir};

/// What a crash left half made or half deleted is cleared after this long.
const MIN_LEFTOVER_AGE: Duration = Duration::from_secs(600);
/// A directory that exists once orphans have been looked for. It holds the name of each that was ended, until its task has had a notice.
const SWEPT: &str = ".swept";

/// Clears whatever unlisted thing has the name `name`. True if a sandbox had it.
pub fn remove_unlisted(root: &Path, name: &str) -> Result<bool> {
    // Reading every process is slow, and there are only orphans after `root` was deleted.
    if !root.join(SWEPT).exists() {
        end_orphans(root)?;
        // Without it, the next call only looks again.
        let _ = private_dir(&root.join(SWEPT));
        // One that has stopped since has no process to lead to its cgroups.
        Hierarchy::find().remove_empty(&format!("{name}@"));
    }
    let path = root.join(name);
    // It holds no durable directory, and could never be started again.
    let damaged = matches!(SandboxDir::examine(&path)?, DirState::Damaged);
    if damaged {
        tracing::info!(name, "deleting a sandbox whose directory is damaged");
        sandbox_dir::end_process(&path, true)?;
        sandbox_dir::delete(&path)?;
    }
    Ok(fs::remove_file(root.join(SWEPT).join(name)).is_ok() || damaged)
}

/// Ends all orphans, and deletes old leftovers and damaged directories.
pub fn sweep(root: &Path) -> Result<()> {
    end_orphans(root)?;
    for name in sandbox_dir::names_in(root)?.into_iter().filter(|name| name != SWEPT) {
        let path = root.join(&name);
        let modified = fs::metadata(&path).and_then(|dir| dir.modified());
        let age = modified.ok().and_then(|time| time.elapsed().ok());
        if age.is_none_or(|age| age < MIN_LEFTOVER_AGE) {
            continue;
        }
        let is_dead = || {
            InitProcess::load(&path).is_ok_and(|process| {
                process.is_none_or(|process| matches!(process.is_alive(), Ok(false)))
            })
        };
        if name.starts_with('.')
            || (matches!(SandboxDir::examine(&path), Ok(DirState::Damaged)) && is_dead())
        {
            sandbox_dir::end_process(&path, false)?;
            sandbox_dir::delete(&path)?;
        }
    }
    Ok(())
}

fn end_orphans(root: &Path) -> Result<()> {
    let in_proc = |error| failed("/proc".as_ref(), error);
    let own_mounts = mounts_of("self").map_err(in_proc)?;
    let Some(place) = mountinfo::within_its_file_system(root, &own_mounts) else { return Ok(()) };
    for entry in fs::read_dir("/proc").map_err(in_proc)?.flatten() {
        let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
        let Some(pid) = pid else { continue };
        let is_guest = |line: Vec<u8>| {
            line.starts_with(format!("{GUEST_DIR}/guest\0boot-inherited").as_bytes())
        };
        if !fs::read(entry.path().join("cmdline")).is_ok_and(is_guest)
            || orphan_name(pid, &place).is_none()
        {
            continue;
        }
        let process = InitProcess::new(Some(pid), cgroups::own_groups_of(pid)).map_err(in_proc)?;
        // Again, now that `process` can only ever name the one that had the pid before this look.
        if let Some(name) = orphan_name(pid, &place) {
            tracing::info!(?name, "ending a sandbox whose directory was deleted");
            // Without the file, its task only misses a notice.
            let _ = private_dir(&root.join(SWEPT))
                .and_then(|()| fs::write(root.join(SWEPT).join(name), ""));
            process.end(true)?;
        }
    }
    Ok(())
}

/// The name of the deleted directory in `place` that the process has as its own. A sandbox cannot change its mounts, so it cannot lie.
fn orphan_name(pid: Pid, place: &Path) -> Option<PathBuf> {
    let mounts = mounts_of(&pid.as_raw_nonzero().to_string()).ok()?;
    let guest = mounts.iter().find(|mount| mount.at == Path::new(GUEST_DIR))?;
    let dir = Path::new(guest.root.to_str()?.strip_suffix("/guest//deleted")?);
    (dir.parent()? == place).then_some(dir.file_name()?.into())
}

fn private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn mounts_of(process: &str) -> io::Result<Vec<MountPoint>> {
    Ok(mountinfo::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{process}/mountinfo"))?)))
}
