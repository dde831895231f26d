//! Keeping a sandbox from changing the files that the host will later trust.

use std::path::{Path, PathBuf};

use super::table::{MountEntry, MountTable};
use crate::diagnostics::hint;
use crate::mounts::binds::BindRole;
use crate::mounts::host_facts::HostFacts;
use crate::mounts::host_paths::{PathKind, PathTrace};
use crate::{Error, Notice, NoticeKind, Result};

/// Masks the state directory in every mount that shows it.
/// It has other tasks' files and sockets, and records that choose the next sandbox's mounts.
pub fn hide_state_dir(table: &mut MountTable, state_dir: &Path) -> Result<()> {
    let reason = "hides `state_dir`, with its records and other tasks' directories";
    for (target, writable) in table.targets_of(state_dir) {
        if !table.try_add(MountEntry::cover(
            &target,
            state_dir,
            PathKind::Directory,
            BindRole::Guard,
            reason,
        )) {
            let message =
                format!("cannot mount {}: it is the state directory", state_dir.display());
            let hint = "mount another directory, or set `state_dir` to one outside it";
            return Err(Error::invalid(message, hint));
        }
        if writable {
            table.pin_parents(&target, state_dir, BindRole::Guard);
        }
    }
    Ok(())
}

/// Refuses mounts that can write the image store, where a command could change every other sandbox's programs.
pub fn check_image_dir(table: &MountTable, store: &PathTrace, state_dir: &Path) -> Result<()> {
    let mut paths = store.links.iter().map(|link| &link.at).chain([&store.real]);
    let is_beneath_a_mount = paths
        .any(|path| !path.starts_with(state_dir) && !table.writable_targets_of(path).is_empty());
    let has_a_mount = table
        .binds()
        .any(|bind| bind.role == BindRole::Writable && bind.real.starts_with(&store.real));
    if is_beneath_a_mount || has_a_mount {
        let message = format!("the sandbox could write to `image_dir`, {}", store.named.display());
        let hint = "set `image_dir` to a directory outside the writable mounts";
        return Err(Error::invalid(message, hint));
    }
    Ok(())
}

/// Makes our settings and programs read-only. A command that could write them could choose the next sandbox's mounts.
pub fn protect_own_files(
    table: &mut MountTable,
    files: &[PathBuf],
    host: &HostFacts,
    notices: &mut Vec<Notice>,
) {
    for file in host.regular_files(files) {
        for target in table.writable_targets_of(file) {
            let is_own_mount = table.binds().any(|bind| bind.target == target);
            let reason = "read-only: the host reads or runs it";
            table.replace(MountEntry::host(&target, file, PathKind::File, BindRole::Guard, reason));
            if !is_own_mount {
                table.pin_parents(&target, file, BindRole::Guard);
            }
            let why = "is in use and lies in a writable mount, so it is read-only inside";
            let notice = Notice::new(NoticeKind::Protected, format!("{} {why}", file.display()));
            notices.push(notice.with_hint("move it out of the mount"));
        }
    }
}

/// Refuses a `state_dir` that leads through a link which the sandbox could replace.
/// The record of trusted links is in that directory, so it cannot vouch for this one.
pub fn check_path_to_state_dir(table: &MountTable, trace: &PathTrace) -> Result<()> {
    let Some(link) =
        trace.links.iter().find(|link| !table.writable_targets_of(&link.at).is_empty())
    else {
        return Ok(());
    };
    let message = format!(
        "`state_dir` leads through the link {}, which the sandbox could replace",
        link.at.display()
    );
    Err(Error::invalid(message, format!("set `state_dir` to {}", hint::literal(&trace.real))))
}
