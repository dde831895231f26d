//! The one guard of `apply` and `get`: neither writes what the user's git would run.

use std::path::{Path, PathBuf};

use crate::Result;
use crate::mounts::host_paths::PathKind;
use crate::working_copy::InnerPath;

/// The parts of a git directory that name programs, or another git directory that may.
#[rustfmt::skip]
const RUNNABLE: [&str; 7] = ["config", "config.worktree", "hooks", "commondir", "rebase-merge", "rebase-apply", "sequencer"];

/// What the guard asks about the host's disk. Paths are absolute.
pub trait GuardedDisk {
    /// What is at `path`, where a link counts as a file.
    fn kind(&self, path: &Path) -> Option<PathKind>;
    /// The hooks directory, config files and programs of the repository whose top is `dir`, if there is one.
    fn trusted_by_git(&self, dir: &Path) -> Result<Vec<PathBuf>>;
}

/// Whether `dir` has all that makes git take it for a git directory.
pub fn is_git_dir(dir: &Path, kind: impl Fn(&Path) -> Option<PathKind>) -> bool {
    let has = |name: &str| kind(&dir.join(name)).is_some();
    kind(&dir.join("HEAD")) == Some(PathKind::File)
        && (has("commondir") || (has("objects") && has("refs")))
}

/// Judges the paths that one call writes, in the order in which it writes them.
pub struct Guard<'a> {
    disk: &'a dyn GuardedDisk,
    /// Each directory that has been looked at, and whether it was a git directory then.
    dirs: std::collections::BTreeMap<PathBuf, bool>,
    trusted: Vec<InnerPath>,
    /// The directories that were admitted a `HEAD`, and those that were admitted a runnable part.
    given: [std::collections::BTreeSet<PathBuf>; 2],
}

/// An absolute path in the form that compares as a disk that ignores case would.
fn comparable(path: &Path) -> Option<InnerPath> {
    InnerPath::new(path.strip_prefix("/").ok()?.as_os_str().as_encoded_bytes())
}

impl<'a> Guard<'a> {
    pub fn new(disk: &'a dyn GuardedDisk) -> Self {
        Self { disk, dirs: Default::default(), trusted: Vec::new(), given: Default::default() }
    }

    /// Whether `path` may be written or deleted. `is_named` says that the user named this very file.
    pub fn admits(&mut self, path: &Path, is_dir: bool, is_named: bool) -> Result<bool> {
        if self.is_gits(path, is_dir)? {
            return Ok(is_named && !is_dir);
        }
        Ok(self.makes_no_repository(path, is_dir))
    }

    /// Whether `path` is in a git directory that was there before, or is something else that git runs or obeys.
    pub fn is_gits(&mut self, path: &Path, is_dir: bool) -> Result<bool> {
        let mut is_in_git_dir = false;
        for dir in path.ancestors().skip(usize::from(!is_dir)) {
            if !self.dirs.contains_key(dir) {
                let is_git_dir = is_git_dir(dir, |path| self.disk.kind(path));
                self.dirs.insert(dir.into(), is_git_dir);
                let trusted = self.disk.trusted_by_git(dir)?;
                self.trusted.extend(trusted.iter().filter_map(|path| comparable(path)));
            }
            is_in_git_dir |= self.dirs[dir];
        }
        let Some(inner) = comparable(path) else { return Ok(is_in_git_dir) };
        // A file or link in the place of a directory above one of those would redirect it.
        let overlaps =
            |it: &InnerPath| inner.may_be_within(it) || (!is_dir && it.may_be_within(&inner));
        let is_pointer = || InnerPath::new(inner.name()).is_some_and(|name| name.enters_git());
        Ok(is_in_git_dir
            || self.trusted.iter().any(overlaps)
            || (is_pointer() && self.disk.kind(path) == Some(PathKind::File)))
    }

    /// No directory may come to have both a `HEAD` and a runnable part. Whichever comes second is refused.
    fn makes_no_repository(&mut self, path: &Path, is_dir: bool) -> bool {
        let mut additions = Vec::new();
        for (depth, step) in path.ancestors().enumerate() {
            let (Some(dir), Some(name)) = (step.parent(), step.file_name()) else { break };
            let is_head = depth == 0 && !is_dir && name.eq_ignore_ascii_case("HEAD");
            let is_runnable = RUNNABLE.iter().any(|part| name.eq_ignore_ascii_case(part));
            if !is_head && !is_runnable {
                continue;
            }
            let has_other = if is_head {
                RUNNABLE.iter().any(|part| self.disk.kind(&dir.join(part)).is_some())
            } else {
                self.disk.kind(&dir.join("HEAD")) == Some(PathKind::File)
            };
            if has_other || self.given[usize::from(is_head)].contains(dir) {
                return false;
            }
            additions.push((usize::from(is_runnable), dir));
        }
        for (which, dir) in additions {
            self.given[which].insert(dir.into());
        }
        true
    }
}
