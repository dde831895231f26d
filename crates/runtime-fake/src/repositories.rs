//! The fake as the user's repositories. No host path exists for it, so it finds none.

use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::ports::{Crossed, CrossingRequest, HostAccess, MountedDirs, Repositories};
use sandbox_domain::repository::guard::GuardedDisk;
use sandbox_domain::repository::mounted::MountSurvey;

use crate::guest::Guest;
use crate::world::Fake;

impl Repositories<Guest> for Fake {
    fn survey(&self, _: &MountedDirs, _: HostAccess<'_>) -> Result<MountSurvey> {
        Ok(MountSurvey::default())
    }

    fn glance(&self, _: &MountedDirs) -> Result<[Vec<PathBuf>; 2]> {
        Ok(Default::default())
    }

    fn fingerprint_of_tops(&self, _: &MountedDirs) -> u64 {
        0
    }

    fn fingerprint(&self, _: &[&Path]) -> u64 {
        0
    }

    fn cross(&self, _: CrossingRequest<'_>, _: HostAccess<'_>, _: &Guest) -> Result<Crossed> {
        Ok(Crossed::default())
    }

    fn disk<'a>(&self, _: HostAccess<'a>) -> Box<dyn GuardedDisk + 'a> {
        Box::new(self.clone())
    }
}

impl GuardedDisk for Fake {
    fn kind(&self, _: &Path) -> Option<PathKind> {
        None
    }

    fn trusted_by_git(&self, _: &Path) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }
}
