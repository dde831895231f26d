//! Mounts that keep a sandbox from changing what the host will later run or believe.

use std::path::{Path, PathBuf};

use super::table::{Entry, Table};
use crate::binds::{Bind, PROTECTED_IN_GIT, Role};
use crate::host_paths::{Found, HostFacts, PathKind, Trace};
use crate::{Error, ErrorKind, Notice, Result};

/// The paths beneath a writable mount that say whether it is a repository, bare or not.
pub const REPOSITORY_PARTS: [&str; 9] = [
    ".git",
    ".git/config",
    ".git/config.worktree",
    ".git/hooks",
    "HEAD",
    "objects",
    "refs",
    "config",
    "hooks",
];

const READ_ONLY: &str = "read-only by `protect_git`: the host's git would run what is put there";

/// The host's git would run whatever a command put in a repository's hooks or named in its config.
pub fn repositories(table: &mut Table, host: &HostFacts, notices: &mut Vec<Notice>) -> Result<()> {
    let is_root = |bind: &&Bind| bind.role == Role::Writable && bind.kind == Some(PathKind::Folder);
    let roots: Vec<Bind> = table.binds().filter(is_root).cloned().collect();
    for root in &roots {
        let repository = Repository { root, host };
        let is_bare =
            ["HEAD", "objects", "refs"].iter().all(|part| repository.kind(part).is_some());
        if repository.protect(".git", table, notices)? {
            for part in PROTECTED_IN_GIT {
                repository.protect(&format!(".git/{part}"), table, notices)?;
            }
        } else if is_bare {
            repository.protect("config", table, notices)?;
            repository.protect("hooks", table, notices)?;
        }
    }
    Ok(())
}

struct Repository<'a> {
    root: &'a Bind,
    host: &'a HostFacts,
}

impl Repository<'_> {
    fn trace(&self, part: &str) -> Option<&Trace> {
        self.host.paths.get(&self.root.named.join(part))
    }

    fn kind(&self, part: &str) -> Option<PathKind> {
        self.trace(part)?.kind()
    }

    /// Protects `part` wherever the sandbox could write it. True if it is `.git`, and a folder to go on with.
    fn protect(&self, part: &str, table: &mut Table, notices: &mut Vec<Notice>) -> Result<bool> {
        let (path, Some(trace)) = (self.root.real.join(part), self.trace(part)) else {
            return Ok(false);
        };
        let mut unprotected = |why: &str| {
            notices.push(Notice::skipped(format!(
                "protect_git: {} {why}, and is not protected",
                path.display()
            )));
            Ok(false)
        };
        // Mounting a link would bring in whatever it points to on the host.
        if trace.links.iter().any(|link| link.at == path) {
            return unprotected("is a link");
        }
        let is_git_folder = part == ".git" && trace.kind() == Some(PathKind::Folder);
        for target in table.writable_places_of(&path) {
            let entry = match trace.found {
                Found::Some(..) if is_git_folder => Entry::pin(
                    &target,
                    &path,
                    Role::Git,
                    "pinned by `protect_git`, so that it cannot be swapped",
                ),
                Found::Some(kind, _) => Entry::host(&target, &path, kind, Role::Git, READ_ONLY),
                Found::Nothing if part.ends_with("hooks") => {
                    Entry::mask(&target, &path, Role::Git, "kept empty by `protect_git`")
                }
                Found::Nothing => continue,
                Found::Closed if part == ".git" => return unprotected("cannot be looked for"),
                // An earlier command may have closed the folder for just this.
                Found::Closed => {
                    let message = format!("protect_git: {} cannot be looked at", path.display());
                    let hint = "open its folder to yourself again, or use {set protect_git=false}";
                    return Err(Error::new(ErrorKind::PermissionDenied, message, hint));
                }
            };
            // A mount that the user asked for at that very place stands.
            if table.offer(entry) {
                table.pin_parents(&target, &path, Role::Git);
            }
        }
        Ok(is_git_folder)
    }
}

/// The state folder has other tasks' files and sockets, and records that choose the next sandbox's mounts.
pub fn state_folder(table: &mut Table, state_dir: &Path) -> Result<()> {
    let reason = "hides `state_dir`, with its records and other tasks' folders";
    for (target, writable) in table.places_of(state_dir) {
        if !table.offer(Entry::mask(&target, state_dir, Role::Guard, reason)) {
            let message = format!("cannot mount {}: it is the state folder", state_dir.display());
            return Err(Error::invalid(
                message,
                "mount another folder, or set `state_dir` to one outside it",
            ));
        }
        if writable {
            table.pin_parents(&target, state_dir, Role::Guard);
        }
    }
    Ok(())
}

/// A command that could write our settings could choose the next sandbox's mounts.
pub fn own_files(
    table: &mut Table,
    files: &[PathBuf],
    host: &HostFacts,
    notices: &mut Vec<Notice>,
) {
    let traces = files.iter().filter_map(|file| host.paths.get(file));
    for file in traces.filter(|trace| trace.kind() == Some(PathKind::File)).map(|trace| &trace.real)
    {
        for target in table.writable_places_of(file) {
            let is_own_mount = table.binds().any(|bind| bind.target == target);
            let reason = "read-only: the host reads or runs it";
            table.impose(Entry::host(&target, file, PathKind::File, Role::Guard, reason));
            if !is_own_mount {
                table.pin_parents(&target, file, Role::Guard);
            }
            let advice = "is in use and lies in a writable mount, so it is read-only inside; move it out of the mount";
            notices.push(Notice::skipped(format!("{} {advice}", file.display())));
        }
    }
}

/// The record of which links to trust is in the state folder, so the way there cannot rest on it.
pub fn way_to_state_folder(table: &Table, way: &Trace) -> Result<()> {
    let Some(link) = way.links.iter().find(|link| !table.writable_places_of(&link.at).is_empty())
    else {
        return Ok(());
    };
    let message = format!(
        "`state_dir` leads through the link {}, which the sandbox could replace",
        link.at.display()
    );
    Err(Error::invalid(message, format!("set `state_dir` to {}", way.real.display())))
}
