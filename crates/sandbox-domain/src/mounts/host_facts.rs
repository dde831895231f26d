//! What a plan needs to know of the host.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::host_paths::{PathKind, PathTrace};
use super::host_tools::HostTools;
use super::worktrees::Worktree;
use crate::Result;
use crate::repository::mounted::MountSurvey;

#[derive(Debug, Clone, Default)]
pub struct HostFacts {
    /// The caller's uid and gid, on a platform that has them.
    pub user: Option<(u32, u32)>,
    pub state_dir: PathBuf,
    /// The trace of each path that the plan needs, by the path as it was written.
    pub paths: BTreeMap<PathBuf, PathTrace>,
    pub mount_points: Vec<PathBuf>,
    /// What the mounted current directory's `.git` points at, if that is outside it.
    pub worktree: Option<Result<Worktree>>,
    pub survey: MountSurvey,
    pub tools: HostTools,
    /// The caller's home directory, with no link in its path.
    pub home: Option<PathBuf>,
    /// The uid that owns the mounted current directory.
    pub owner_of_cwd: Option<u32>,
}

impl HostFacts {
    /// The resolved paths of those of `named` that are regular files.
    pub fn regular_files(&self, named: &[PathBuf]) -> impl Iterator<Item = &PathBuf> {
        let traces = named.iter().filter_map(|file| self.paths.get(file));
        traces.filter(|trace| trace.kind() == Some(PathKind::File)).map(|trace| &trace.real)
    }
}
