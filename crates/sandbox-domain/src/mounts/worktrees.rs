//! Finding the repository of a linked worktree.
//!
//! A worktree's `.git` is a file that points at its entry in the repository. A sandbox may have
//! written that file, so it is believed only if the entry points back.
//!
//! A submodule has no such pointer back, so the repository that holds it must be mounted instead.

use std::path::{Component, Path, PathBuf};

use crate::{Error, Result};

/// A linked worktree whose entry points back at it.
#[derive(Debug, Clone, PartialEq)]
pub struct Worktree {
    /// The path in the worktree's `.git` file. It may be relative.
    pub pointer: PathBuf,
    /// The repository's git directory.
    pub repository: PathBuf,
    /// The worktree's own directory in that, `worktrees/NAME`.
    pub entry: PathBuf,
    /// The path of the worktree's `.git`, as the entry has it.
    pub back: PathBuf,
}

/// Reads a file if its path is safe, or gives `None`.
pub type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;
/// Follows a path, unless a sandbox could have steered it.
pub type Resolve<'a> = &'a dyn Fn(&Path) -> Result<PathBuf>;

fn pointer_in(dir: &Path, read: Read<'_>) -> Option<PathBuf> {
    Some(read(&dir.join(".git"))?.strip_prefix("gitdir:")?.trim().into())
}

/// Finds and verifies the repository of `dir`, which has no link in its path. `None` unless its `.git` points outside it.
pub fn find(dir: &Path, read: Read<'_>, resolve: Resolve<'_>) -> Option<Result<Worktree>> {
    let own = dir.join(".git");
    // A `.bare` beside its worktrees comes with the directory.
    let is_inside = |pointer: &PathBuf| {
        let target = lexically(dir, pointer);
        target.starts_with(dir) && read(&target.join("HEAD")).is_some()
    };
    let pointer = pointer_in(dir, read).filter(|pointer| !is_inside(pointer))?;
    let refuse = |why: &str| {
        let message = format!("{} points at {}, {why}", own.display(), pointer.display());
        let hint = "for a submodule, mount the repository that holds it; for a worktree that was moved, run `git worktree repair`";
        Error::invalid(message, hint)
    };
    let verify = || {
        let entry = resolve(&dir.join(&pointer))?;
        let repository = entry
            .parent()
            .filter(|parent| parent.ends_with("worktrees"))
            .and_then(Path::parent)
            .ok_or_else(|| refuse("which is not a worktree's entry in a repository"))?;
        let back = read(&entry.join("gitdir")).map(|text| PathBuf::from(text.trim_end()));
        let leads_here = |back: &PathBuf| resolve(&entry.join(back)).is_ok_and(|to| to == own);
        let back = back.filter(leads_here).ok_or_else(|| refuse("which does not point back"))?;
        let repository = repository.into();
        Ok(Worktree { pointer: pointer.clone(), repository, entry, back })
    };
    Some(verify())
}

/// Joins `path` to `base` and resolves each `..`, as if there were no links.
pub fn lexically(base: &Path, path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in base.join(path).components() {
        if part == Component::ParentDir {
            result.pop();
        } else {
            result.push(part);
        }
    }
    result
}
