//! The port for the user's repositories: those in a mount, and those that a `get` comes near. Every call blocks.

use std::path::{Path, PathBuf};

use super::working_copy::HostAccess;
use crate::repository::guard::GuardedDisk;
use crate::repository::mounted::{MountSurvey, MountedRepository};
use crate::working_copy::tokens::Tokens;
use crate::{Notice, Result};

/// The mounted directories to look through. They have no link in their paths.
#[derive(Debug, Clone, Default)]
pub struct MountedDirs {
    /// Those whose repositories are to be protected.
    pub protected: Vec<PathBuf>,
    /// Those in which files are to be hidden.
    pub with_hidden: Vec<PathBuf>,
    /// The patterns of `hide`.
    pub patterns: Vec<String>,
    /// Those in which the files that may hold credentials are to be hidden.
    pub with_credentials: Vec<PathBuf>,
    /// The patterns of `copy_include`, which name such files that are wanted.
    pub included: Vec<String>,
    /// The caller's tokens, by which more such files are found.
    pub tokens: Tokens,
    /// What no sandbox sees anyway.
    pub state_dir: PathBuf,
}

impl MountedDirs {
    /// Each directory, once for each reason to look through it.
    pub fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.protected.iter().chain(&self.with_hidden).chain(&self.with_credentials)
    }
}

/// One pass between a repository and the sandbox's own git directory.
pub struct CrossingRequest<'a> {
    pub repository: &'a MountedRepository,
    /// Which sides may have changed since `seen`: the host, and the sandbox.
    pub changed: [bool; 2],
    /// The files in its work tree that are hidden from the sandbox.
    pub hidden: &'a [PathBuf],
    /// What the passes before have seen, in the port's own form. It is kept up to date, also if this one fails.
    pub seen: &'a mut Vec<u8>,
}

#[derive(Default)]
pub struct Crossed {
    /// Whether the sandbox's git directory was written anew, and so is known without another look.
    pub is_seeded: bool,
    /// Whether the host's git now obeys other files than before, or has other submodules.
    pub needs_survey: bool,
    pub notices: Vec<Notice>,
}

pub trait Repositories<G: ?Sized>: Send + Sync {
    fn survey(&self, dirs: &MountedDirs, host: HostAccess<'_>) -> Result<MountSurvey>;
    /// The `.git` of each directory and of its children, and the hidden files in it. It runs no git.
    fn glance(&self, dirs: &MountedDirs) -> Result<[Vec<PathBuf>; 2]>;
    /// It changes when a name in one of the directories does.
    fn fingerprint_of_tops(&self, dirs: &MountedDirs) -> u64;
    /// It changes when the state of one of these git directories does. It runs no git.
    fn fingerprint(&self, git_dirs: &[&Path]) -> u64;
    fn cross(
        &self,
        request: CrossingRequest<'_>,
        host: HostAccess<'_>,
        guest: &G,
    ) -> Result<Crossed>;
    fn disk<'a>(&self, host: HostAccess<'a>) -> Box<dyn GuardedDisk + 'a>;
}
