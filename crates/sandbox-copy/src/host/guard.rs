//! What the domain's guard asks about the host's disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::mounts::worktrees::lexically;
use sandbox_domain::ports::HostAccess;
use sandbox_domain::repository::guard::GuardedDisk;

use super::checkouts::Checkout;
use crate::git::repository::{Repository, locate, open};

pub struct Disk<'a> {
    pub host: HostAccess<'a>,
    /// A repository that is open already.
    pub known: Option<Arc<Checkout>>,
}

/// What is at `path`, where a link counts as a file.
pub fn kind_at(path: &Path) -> Option<PathKind> {
    let found = path.symlink_metadata().ok()?;
    Some(if found.is_dir() { PathKind::Directory } else { PathKind::File })
}

impl Disk<'_> {
    /// The hooks directory and the config files, both as git names them and as they really are.
    fn trusted_by(&self, repository: &Repository) -> Vec<PathBuf> {
        let home = self.host.caller.home.as_deref();
        let mut paths = Vec::from_iter(repository.config_files(home));
        paths.push(repository.hooks_dir(home));
        let both = |path: PathBuf| {
            let real = self.host.ways.resolve(&path).ok().or_else(|| path.canonicalize().ok());
            real.into_iter().chain([lexically("/".as_ref(), &path)])
        };
        paths.into_iter().flat_map(both).collect()
    }
}

impl GuardedDisk for Disk<'_> {
    fn kind(&self, path: &Path) -> Option<PathKind> {
        kind_at(path)
    }

    fn trusted_by_git(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        if let Some(known) = self.known.as_ref().filter(|it| it.repository.location.dir() == dir) {
            return Ok(self.trusted_by(&known.repository));
        }
        // Nothing is read from where its pointer leads but names, so any place will do.
        let found = locate(self.host, dir, &["/".as_ref()]).ok().flatten();
        // A git that cannot read the repository runs nothing of it either.
        let repository = found.and_then(|location| open(location, self.host).ok());
        Ok(repository.map(|repository| self.trusted_by(&repository)).unwrap_or_default())
    }
}
