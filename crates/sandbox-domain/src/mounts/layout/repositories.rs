//! Mounted repositories: making git work inside, and keeping a sandbox from changing what the host's git will run.

use std::path::{Path, PathBuf};

use super::inputs::Layout;
use super::table::{MountEntry, MountTable};
use crate::mounts::binds::{Bind, BindRole, PROTECTED_IN_GIT};
use crate::mounts::directories::WORKSPACE;
use crate::mounts::host_paths::{HostFacts, PathKind, PathLookup, PathTrace};
use crate::mounts::mount::{Mount, MountSource};
use crate::mounts::volumes::MountTarget;
use crate::mounts::worktrees::{Worktree, lexically};
use crate::plan::users::RunAs;
use crate::settings::CwdMount;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

/// A directory that has all of these is a git directory itself.
const SIGNS_OF_GIT: [&str; 3] = ["HEAD", "objects", "refs"];
const WORKTREES: &str = "worktrees";
/// The files in a worktree's entry that say which repository, directory and settings are its own.
const PROTECTED_IN_ENTRY: [&str; 3] = ["commondir", "config.worktree", "gitdir"];
const READ_ONLY: &str = "read-only by `protect_git`: the host's git would run what is put there";

/// The paths beneath a writable mount that say whether it is a repository, bare or not.
pub fn paths_beneath(root: &Path) -> Vec<PathBuf> {
    let mut paths = vec![root.join(".git")];
    paths.extend(SIGNS_OF_GIT.map(|part| root.join(part)));
    for part in PROTECTED_IN_GIT.into_iter().chain([WORKTREES]) {
        paths.extend([root.join(part), root.join(".git").join(part)]);
    }
    paths
}

/// The paths that must be traced to mount a worktree's repository.
pub fn paths_of_worktree(worktree: &Worktree) -> Vec<PathBuf> {
    let mut paths = paths_beneath(&worktree.repository);
    paths.extend(PROTECTED_IN_ENTRY.map(|part| worktree.entry.join(part)));
    paths.extend([worktree.repository.clone(), worktree.entry.clone()]);
    paths
}

/// Variables that make git accept the host user's repositories, and keep it from pruning the host's worktrees.
pub fn git_variables(mounts: &[Mount]) -> Vec<(String, String)> {
    let has_hosts = mounts.iter().any(|mount| matches!(mount.source, MountSource::Host { .. }));
    let mut settings = vec![("safe.directory", if has_hosts { "*" } else { WORKSPACE })];
    if has_hosts {
        settings.push(("gc.worktreePruneExpire", "never"));
    }
    // `git gc` would fail at the logs of worktrees that it cannot write.
    if mounts.iter().any(|mount| mount.read_only && Path::new(&mount.target).ends_with(WORKTREES)) {
        settings.extend([("gc.reflogExpire", "never"), ("gc.reflogExpireUnreachable", "never")]);
    }
    let mut variables = vec![("GIT_CONFIG_COUNT".into(), settings.len().to_string())];
    for (index, (key, value)) in settings.iter().enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{index}"), (*key).into()));
        variables.push((format!("GIT_CONFIG_VALUE_{index}"), (*value).into()));
    }
    variables
}

impl Layout<'_> {
    /// Mounts the repository too if the current directory is a linked worktree, as `mount_git` asks.
    pub(super) fn add_repository_of_worktree(
        &self,
        table: &mut MountTable,
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let CwdMount::At(dir) = &self.settings.mount_cwd else { return Ok(()) };
        let is_mounted = |bind: &&Bind| bind.target == WORKSPACE && bind.named == *dir;
        let own = table.binds().find(is_mounted).map(|bind| bind.real.join(".git"));
        let (Some(own), Some(found)) = (own, &self.host.worktree) else { return Ok(()) };
        if self.host.inner_git_dirs.contains_key(dir) {
            return Ok(());
        }
        if !self.settings.mount_git {
            let (message, hint) = match found {
                Ok(_) => ("the current directory is a linked worktree, so git does not find its repository inside".into(), "`mount_git` mounts that too, and `copy_cwd` works on a copy"),
                Err(error) => (format!("git may not find its repository inside, and `mount_git` cannot help: {error}"), ""),
            };
            notices.push(Notice::new(NoticeKind::NotMounted, message).with_hint(hint));
            return Ok(());
        }
        let worktree = found.as_ref().map_err(|error| error.clone().within("mount_git"))?;
        let target = |path: &Path| {
            path.to_string_lossy().parse::<MountTarget>().map_err(|error| error.within("mount_git"))
        };
        let entry = lexically(WORKSPACE.as_ref(), &worktree.pointer);
        let repository = target(&lexically(&entry, "../..".as_ref()))?;
        let reason = "the worktree's repository, from `mount_git`";
        let (named, role) = (&worktree.repository, BindRole::Writable);
        table.add(self.required_entry(named, repository.as_str(), role, reason)?)?;
        // Git prunes an entry, index and all, unless the file that it points back at is there.
        let back = target(&lexically(&entry, &worktree.back))?;
        let reason = "where the repository expects this worktree, from `mount_git`";
        table.try_add(MountEntry::host(back.as_str(), &own, PathKind::File, BindRole::Git, reason));
        Ok(())
    }

    /// Warns if new files in the mounted directory will be root's. On a rootful engine, the sandbox's root is the host's.
    pub(super) fn warn_of_root_ownership(&self, notices: &mut Vec<Notice>) {
        let CwdMount::At(dir) = &self.settings.mount_cwd else { return };
        let writes_as_root = self.run_as == RunAs::Root
            && self.image.user.is_none()
            && !self.runtime.root_is_caller
            && !self.runtime.traits.has_no_daemon;
        if writes_as_root && self.host.owner_of_cwd.is_some_and(|owner| owner != 0) {
            let message =
                format!("files that commands make in {} will belong to root", dir.display());
            let hint = "with `host_user` they are the caller's";
            notices.push(Notice::new(NoticeKind::Exposed, message).with_hint(hint));
        }
    }
}

/// Makes each writable repository's hooks and config read-only, since the host's git would run what a command put there.
pub fn protect(table: &mut MountTable, host: &HostFacts, notices: &mut Vec<Notice>) -> Result<()> {
    let is_root =
        |bind: &&Bind| bind.role == BindRole::Writable && bind.kind == Some(PathKind::Directory);
    let roots: Vec<Bind> = table.binds().filter(is_root).cloned().collect();
    let mut has_any = false;
    for root in &roots {
        let repository = Repository { root, host };
        let git = if repository.protect(".git", table, notices)? {
            ".git/".into()
        } else if let Some(inner) = host.inner_git_dirs.get(&root.named) {
            format!("{}/", inner.display())
        } else if SIGNS_OF_GIT.iter().all(|part| repository.kind(part).is_some()) {
            String::new()
        } else {
            continue;
        };
        has_any = true;
        for part in PROTECTED_IN_GIT {
            repository.protect(&format!("{git}{part}"), table, notices)?;
        }
        repository.keep_own_entry_writable(table, notices)?;
        repository.protect(&format!("{git}{WORKTREES}"), table, notices)?;
    }
    if has_any {
        let message = "`protect_git` keeps the repository's config and hooks read-only, so `git config`, `git remote add` and setting a branch's upstream fail inside";
        let hint = "use `git config --global`, `git -c` and `--no-track`, do it on the host, or use {set protect_git=false}";
        notices.push(Notice::new(NoticeKind::Protected, message).with_hint(hint));
    }
    Ok(())
}

/// A writable mount that may hold a repository.
struct Repository<'a> {
    root: &'a Bind,
    host: &'a HostFacts,
}

impl Repository<'_> {
    fn trace(&self, part: &str) -> Option<&PathTrace> {
        self.host.paths.get(&self.root.named.join(part))
    }

    fn kind(&self, part: &str) -> Option<PathKind> {
        self.trace(part)?.kind()
    }

    /// Keeps the mounted worktree's entry writable, since that has its index and HEAD.
    fn keep_own_entry_writable(
        &self,
        table: &mut MountTable,
        notices: &mut Vec<Notice>,
    ) -> Result<()> {
        let Some(Ok(Worktree { repository, entry, .. })) = &self.host.worktree else {
            return Ok(());
        };
        if *repository != self.root.named {
            return Ok(());
        }
        let Ok(part) = entry.strip_prefix(repository) else { return Ok(()) };
        for target in table.writable_targets_of(entry) {
            table.try_add(MountEntry::pin(
                &target,
                entry,
                BindRole::Git,
                "the worktree's own entry",
            ));
        }
        for name in PROTECTED_IN_ENTRY {
            self.protect(&part.join(name).to_string_lossy(), table, notices)?;
        }
        Ok(())
    }

    /// Protects `part` wherever the sandbox could write it. True if it is `.git`, and a directory to go on with.
    fn protect(
        &self,
        part: &str,
        table: &mut MountTable,
        notices: &mut Vec<Notice>,
    ) -> Result<bool> {
        let (path, Some(trace)) = (self.root.real.join(part), self.trace(part)) else {
            return Ok(false);
        };
        let mut unprotected = |why: &str| {
            let message = format!("protect_git: {} {why}, and is not protected", path.display());
            notices.push(Notice::new(NoticeKind::Exposed, message));
            Ok(false)
        };
        // Mounting a link would bring in whatever it points to on the host.
        if trace.links.iter().any(|link| link.at == path) {
            return unprotected("is a link");
        }
        let is_git_dir = part == ".git" && trace.kind() == Some(PathKind::Directory);
        for target in table.writable_targets_of(&path) {
            let entry = match trace.found {
                PathLookup::Some(..) if is_git_dir => {
                    let reason = "pinned by `protect_git`, so that it cannot be swapped";
                    MountEntry::pin(&target, &path, BindRole::Git, reason)
                }
                PathLookup::Some(kind, _) if part.ends_with(WORKTREES) => {
                    let reason =
                        "read-only by `protect_git`: inside, the host's worktrees look lost";
                    MountEntry::host(&target, &path, kind, BindRole::Worktrees, reason)
                }
                PathLookup::Some(kind, _) => {
                    MountEntry::host(&target, &path, kind, BindRole::Git, READ_ONLY)
                }
                PathLookup::Nothing if part.ends_with("hooks") => {
                    MountEntry::mask(&target, &path, BindRole::Git, "kept empty by `protect_git`")
                }
                PathLookup::Nothing => continue,
                PathLookup::Closed if part == ".git" => return unprotected("cannot be looked for"),
                // An earlier command may have closed the directory for just this.
                PathLookup::Closed => {
                    let message = format!("protect_git: {} cannot be looked at", path.display());
                    let hint =
                        "open its directory to yourself again, or use {set protect_git=false}";
                    return Err(Error::new(ErrorKind::PermissionDenied, message, hint));
                }
            };
            // A mount that the user asked for at that very place stands.
            if table.try_add(entry) {
                table.pin_parents(&target, &path, BindRole::Git);
            }
        }
        Ok(is_git_dir)
    }
}
