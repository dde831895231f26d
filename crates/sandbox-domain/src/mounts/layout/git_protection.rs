//! `protect_git` and `hide`: a sandbox gets a git directory of its own, and cannot write anything else that the host's git would run.

use std::path::{Path, PathBuf};

use super::inputs::Layout;
use super::table::{MountEntry, MountTable};
use crate::mounts::binds::{Bind, BindRole};
use crate::mounts::directories::{WORKSPACE, private_dir, task_dir};
use crate::mounts::host_paths::{PathKind, PathLookup, PathTrace};
use crate::mounts::mount::MountSource;
use crate::mounts::volumes::MountTarget;
use crate::mounts::worktrees::lexically;
use crate::repository::mounted::{
    BORROWED, BORROWED_OBJECTS, Location, MountSurvey, MountedRepository, RootRepository, Trusted,
};
use crate::state::identity::digest;
use crate::working_copy::listed;
use crate::{Error, ErrorKind, Notice, NoticeKind, Result};

const READ_ONLY: &str = "read-only by `protect_git`: the host's git would run what is put there";

/// The paths that must be traced to protect what `survey` found.
pub fn paths_of_survey(survey: &MountSurvey) -> Vec<PathBuf> {
    let borrowed =
        |root: &RootRepository| BORROWED.map(|(part, _)| root.location.shared.join(part));
    let trusted = survey.trusted.iter().map(|trusted| trusted.path.clone());
    survey.roots.iter().flat_map(borrowed).chain(trusted).collect()
}

fn place_in(bind: &Bind, path: &Path) -> Option<String> {
    let place = lexically(bind.target.as_ref(), path.strip_prefix(&bind.real).ok()?);
    place.to_str().map(String::from)
}

impl Layout<'_> {
    pub(super) fn protect_repositories(
        &self,
        table: &mut MountTable,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<MountedRepository>> {
        let survey = &self.host.survey;
        let writable: Vec<Bind> =
            table.binds().filter(|bind| bind.role == BindRole::Writable).cloned().collect();
        let mut repositories = Vec::new();
        for root in &survey.roots {
            for bind in writable.iter().filter(|bind| bind.real == root.location.dir()) {
                repositories.extend(self.add_own_git_dir(table, root, bind, notices)?);
            }
        }
        let (mut read_only, mut open) = (Vec::new(), Vec::new());
        for trusted in &survey.trusted {
            let Some(trace) = self.host.paths.get(&trusted.path) else { continue };
            match make_read_only(table, trusted, trace) {
                Ok(true) => read_only.push(trace.real.display()),
                Ok(false) => {}
                Err(refusal) if trusted.is_of_a_root => return Err(refusal),
                Err(_) => open.push(trusted.path.display()),
            }
        }
        if !read_only.is_empty() {
            let message = format!(
                "your git runs what these say, so they are read-only inside: {}",
                listed(&read_only, ", ")
            );
            notices.push(
                Notice::new(NoticeKind::Protected, message).with_hint("change them on the host"),
            );
        }
        if !open.is_empty() {
            let message = format!(
                "protect_git: a nested repository obeys these, which cannot be made read-only: {}",
                listed(&open, ", ")
            );
            notices.push(Notice::new(NoticeKind::Exposed, message));
        }
        if let Some(dir) = &survey.unfinished {
            let message = format!(
                "protect_git: {} is too large to look through, so the deepest of its nested repositories are not protected",
                dir.display()
            );
            notices.push(
                Notice::new(NoticeKind::Exposed, message).with_hint("mount a smaller directory"),
            );
        }
        Ok(repositories)
    }

    /// Mounts a git directory of the sandbox's own where `bind` would show the repository's, or where its `.git` points.
    fn add_own_git_dir(
        &self,
        table: &mut MountTable,
        root: &RootRepository,
        bind: &Bind,
        notices: &mut Vec<Notice>,
    ) -> Result<Option<MountedRepository>> {
        let Location { top, own, shared } = &root.location;
        let git_dir = match place_in(bind, own).filter(|_| own == shared) {
            Some(place) => place,
            None if bind.target == WORKSPACE => match self.entry_of_worktree()? {
                Some(entry) => entry.as_str().into(),
                None => return Ok(None),
            },
            None => return Ok(None),
        };
        if let Some(problem) = &root.problem {
            let message = format!(
                "protect_git: the git directory of {} is read-only inside, since {problem}",
                root.location.dir().display()
            );
            notices.push(Notice::new(NoticeKind::Protected, message));
            return self.add_repository_of_worktree(table, BindRole::ReadOnlyForGit).map(|()| None);
        }
        // A mount that the user asked for at that very place stands.
        if git_dir != bind.target && table.has(&git_dir) {
            return Ok(None);
        }
        let reason = "the sandbox's own git directory, by `protect_git`";
        let name = format!(
            "git-{}",
            &digest(&[own.as_os_str().as_encoded_bytes(), git_dir.as_bytes()])[..12]
        );
        let state_dir = &self.host.state_dir;
        let (holder, stored_at) = match self.private_git {
            Some(private) => (private, private_dir(state_dir, private).join(&name)),
            None => (self.task, task_dir(state_dir, self.task).join(&name)),
        };
        let mut volume = None;
        table.replace(if self.runtime.sharing.shares_at_same_path(state_dir) {
            MountEntry::host(&git_dir, &stored_at, PathKind::Directory, BindRole::Durable, reason)
        } else {
            let source = MountSource::DurableVolume { task: holder.into(), part: name };
            volume = source.volume_name();
            MountEntry::new(&git_dir, source, false, reason)
        });
        if own == shared && git_dir != bind.target {
            table.pin_parents(&git_dir, own, BindRole::Git);
        }
        let mut borrow = |target: &Path, source: &Path| {
            let (role, reason) =
                (BindRole::ReadOnlyForGit, "the host's, read-only by `protect_git`");
            if let Ok(target) = target.to_string_lossy().parse::<MountTarget>() {
                table.try_add(MountEntry::host(
                    target.as_str(),
                    source,
                    PathKind::Directory,
                    role,
                    reason,
                ));
            }
        };
        for (part, name) in BORROWED {
            let trace = self
                .host
                .paths
                .get(&shared.join(part))
                .filter(|trace| trace.kind() == Some(PathKind::Directory));
            // Mounting a link would bring in whatever it points to on the host.
            let is_safe = |trace: &&PathTrace| {
                trace
                    .links
                    .iter()
                    .all(|link| part == "objects" && (link.trusted || link.writable.is_none()))
            };
            if let Some(trace) = trace.filter(is_safe) {
                borrow(&Path::new(&git_dir).join(name), &trace.real);
            }
        }
        for (named, real) in &root.alternates {
            borrow(&lexically(&Path::new(&git_dir).join(BORROWED_OBJECTS), named), real);
        }
        let top = top.as_ref().map(|_| bind.target.clone());
        Ok(Some(MountedRepository {
            on_host: root.location.clone(),
            git_dir,
            top,
            stored_at,
            volume,
        }))
    }

    /// Covers what `hide` names wherever a mount shows it.
    pub(super) fn hide_named_files(&self, table: &mut MountTable) {
        for (path, kind) in &self.host.survey.hidden {
            for (target, writable) in table.targets_of(path) {
                let is_own_mount = table.has(&target);
                table.replace(MountEntry::cover(
                    &target,
                    path,
                    *kind,
                    BindRole::Hidden,
                    "empty by `hide`",
                ));
                if writable && !is_own_mount {
                    table.pin_parents(&target, path, BindRole::Git);
                }
            }
        }
    }
}

/// Makes a path read-only wherever the sandbox could write it, and holds its parents. False if there is no such place.
fn make_read_only(table: &mut MountTable, trusted: &Trusted, trace: &PathTrace) -> Result<bool> {
    let refusal = |why: String, remedy: &str| {
        let message =
            format!("protect_git: your git runs what {} says, but {why}", trusted.path.display());
        Err(Error::new(
            ErrorKind::PermissionDenied,
            message,
            format!("{remedy}, or use {{set copy_cwd}} or {{set protect_git=false}}"),
        ))
    };
    // No mount holds a link in its place.
    if let Some(link) =
        trace.links.iter().find(|link| !table.writable_targets_of(&link.at).is_empty())
    {
        return refusal(
            format!("a command could replace the link {}", link.at.display()),
            "have git name the link's target",
        );
    }
    let targets = table.writable_targets_of(&trace.real);
    for target in &targets {
        let (path, role) = (&trace.real, BindRole::ReadOnlyForGit);
        let entry = match trace.found {
            PathLookup::Some(kind, _) => MountEntry::host(target, path, kind, role, READ_ONLY),
            PathLookup::Nothing => {
                MountEntry::cover(target, path, trusted.kind, role, "kept empty by `protect_git`")
            }
            // An earlier command may have closed the directory for just this.
            PathLookup::Closed => {
                return refusal(
                    "it cannot be looked at".into(),
                    "open its directory to yourself again",
                );
            }
        };
        let is_users =
            table.binds().any(|bind| bind.target == *target && bind.role == BindRole::Writable);
        if is_users && trace.kind() == Some(PathKind::Directory) && !trusted.is_git_dir {
            return refusal("all of it is a writable mount".into(), "mount it read-only");
        }
        table.replace(entry);
        if !is_users {
            table.pin_parents(target, path, BindRole::Git);
        }
    }
    Ok(!targets.is_empty())
}
