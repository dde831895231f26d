//! Making git work in a mounted directory.

use std::path::Path;

use super::inputs::Layout;
use super::table::{MountEntry, MountTable};
use crate::mounts::binds::BindRole;
use crate::mounts::directories::WORKSPACE;
use crate::mounts::host_paths::PathKind;
use crate::mounts::mount::{Mount, MountSource};
use crate::mounts::volumes::MountTarget;
use crate::mounts::worktrees::{Worktree, lexically};
use crate::plan::users::RunAs;
use crate::settings::{CwdMount, Effective, LayoutKind};
use crate::{Notice, NoticeKind, Result};

/// Variables that make git accept the host user's repositories, and keep it from pruning the host's worktrees.
pub fn git_variables(mounts: &[Mount], settings: &Effective) -> Vec<(String, String)> {
    let has_hosts = mounts.iter().any(|mount| matches!(mount.source, MountSource::Host { .. }));
    // An image that is used as it is, with no directory of the user's, has the variables that Docker would give it.
    let has_users =
        has_hosts && (settings.compose.is_none() || settings.mount_cwd != CwdMount::Off);
    if settings.layout == LayoutKind::Image && !has_users && settings.copy_cwd == CwdMount::Off {
        return Vec::new();
    }
    let mut settings = vec![("safe.directory", if has_hosts { "*" } else { WORKSPACE })];
    if has_hosts {
        settings.push(("gc.worktreePruneExpire", "never"));
    }
    let mut variables = vec![("GIT_CONFIG_COUNT".into(), settings.len().to_string())];
    for (index, (key, value)) in settings.iter().enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{index}"), (*key).into()));
        variables.push((format!("GIT_CONFIG_VALUE_{index}"), (*value).into()));
    }
    variables
}

fn target(path: &Path) -> Result<MountTarget> {
    path.to_string_lossy().parse::<MountTarget>().map_err(|error| error.within("mount_git"))
}

impl Layout<'_> {
    /// The linked worktree that the mounted current directory is, if `mount_git` asks for its repository.
    fn worktree(&self) -> Result<Option<&Worktree>> {
        let found = self.host.worktree.as_ref().filter(|_| self.settings.mount_git);
        found
            .map(|found| found.as_ref().map_err(|error| error.clone().within("mount_git")))
            .transpose()
    }

    /// Where that worktree's `.git` points in the sandbox.
    pub(super) fn entry_of_worktree(&self) -> Result<Option<MountTarget>> {
        self.worktree()?
            .map(|worktree| target(&lexically(WORKSPACE.as_ref(), &worktree.pointer)))
            .transpose()
    }

    /// Says so if git will not find the current directory's repository.
    pub(super) fn warn_of_worktree(&self, notices: &mut Vec<Notice>) -> Result<()> {
        let (message, hint) = match (&self.host.worktree, self.worktree()?) {
            (None, _) | (_, Some(_)) => return Ok(()),
            (Some(Ok(_)), _) => ("the current directory is a linked worktree, so git does not find its repository inside".into(), "`mount_git` mounts that too, and `copy_cwd` works on a copy"),
            (Some(Err(error)), _) => (format!("git may not find its repository inside, and `mount_git` cannot help: {error}"), ""),
        };
        notices.push(Notice::new(NoticeKind::NotMounted, message).with_hint(hint));
        Ok(())
    }

    /// Mounts the host's own git directory for that worktree.
    pub(super) fn add_repository_of_worktree(
        &self,
        table: &mut MountTable,
        role: BindRole,
    ) -> Result<()> {
        let Some((worktree, entry)) = self.worktree()?.zip(self.entry_of_worktree()?) else {
            return Ok(());
        };
        let Some(own) =
            table.binds().find(|bind| bind.target == WORKSPACE).map(|bind| bind.real.join(".git"))
        else {
            return Ok(());
        };
        let repository = target(&lexically(entry.as_str().as_ref(), "../..".as_ref()))?;
        let reason = "the worktree's repository, from `mount_git`";
        table.try_add(self.required_entry(
            &worktree.repository,
            repository.as_str(),
            role,
            reason,
        )?);
        // Git prunes an entry, index and all, unless the file that it points back at is there.
        let back = target(&lexically(entry.as_str().as_ref(), &worktree.back))?;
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
