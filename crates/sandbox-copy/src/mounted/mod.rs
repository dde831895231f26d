//! The repositories in a sandbox's mounts: finding them, and keeping each in step with the sandbox's own git directory.

mod crossing;
mod operation;
mod seen;
mod survey;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::ports::{Crossed, CrossingRequest, HostAccess, MountedDirs, Repositories};
use sandbox_domain::repository::guard::GuardedDisk;
use sandbox_domain::repository::mounted::MountSurvey;
use sandbox_fs::fingerprint;

use crate::host::guard::Disk;
use crate::sandbox::dir::Guest;

/// The user's repositories, by way of the host's git.
pub struct HostGit;

impl Repositories<Guest> for HostGit {
    fn survey(&self, dirs: &MountedDirs, host: HostAccess<'_>) -> Result<MountSurvey> {
        survey::survey(dirs, host)
    }

    fn glance(&self, dirs: &MountedDirs) -> Result<[Vec<PathBuf>; 2]> {
        survey::glance(dirs)
    }

    fn fingerprint_of_tops(&self, dirs: &MountedDirs) -> u64 {
        let changed =
            |dir: &PathBuf| dir.metadata().map(|it| (it.ctime(), it.ctime_nsec(), it.nlink())).ok();
        fingerprint::of(dirs.all().map(changed).collect::<Vec<_>>())
    }

    fn fingerprint(&self, git_dirs: &[&Path]) -> u64 {
        git_dirs.iter().fold(0, |sum, dir| sum.wrapping_add(fingerprint::of_git_dir(dir)))
    }

    fn cross(
        &self,
        request: CrossingRequest<'_>,
        host: HostAccess<'_>,
        guest: &Guest,
    ) -> Result<Crossed> {
        crossing::cross(request, host, guest)
    }

    fn disk<'a>(&self, host: HostAccess<'a>) -> Box<dyn GuardedDisk + 'a> {
        Box::new(Disk { host, known: None })
    }
}
