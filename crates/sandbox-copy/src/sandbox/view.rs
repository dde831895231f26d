//! What a sandbox has at some paths, for changes that are to go there.

use std::collections::{BTreeMap, BTreeSet};

use sandbox_domain::working_copy::three_way::{Destination, Present};
use sandbox_domain::working_copy::{FileVersion, InnerPath};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::scanned_path;
use sandbox_protocol::copies::{ScannedDir, ScannedEntry, ScannedKind};

use super::dir::SandboxDir;
use super::listing::{inner_path, too_many};
use crate::baseline::Baseline;
use crate::baseline::cache::{self, LastScan};
use crate::contents::Pool;
use crate::host::listing::kind_of;

/// How many files may be in the directories that are to become files.
const MAX_IN_THE_WAY: usize = 100_000;

pub struct SandboxView {
    /// All that is at, above or beneath the paths.
    entries: BTreeMap<InnerPath, ScannedEntry>,
    versions: BTreeMap<InnerPath, FileVersion>,
}

impl SandboxView {
    /// Looks at `paths`, and reads the files there into `pool`.
    pub fn of(
        copy: &SandboxDir<'_>,
        paths: BTreeSet<&InnerPath>,
        baseline: &Baseline,
        pool: &Pool,
    ) -> Result<Self> {
        let parents: BTreeSet<InnerPath> = paths.iter().flat_map(|path| path.dirs()).collect();
        let is_beneath =
            |path: &InnerPath| paths.contains(path) || path.dirs().any(|dir| paths.contains(&dir));
        let mut skipped = cache::load::<LastScan>(&baseline.store, cache::OF_LAST_SCAN).skipped;
        skipped.retain(|dir| !parents.contains(dir) && !is_beneath(dir));
        let (mut entries, limit) = (BTreeMap::new(), paths.len() + parents.len() + MAX_IN_THE_WAY);
        let visit = |dir: ScannedDir| {
            let here = (!dir.path.is_empty()).then(|| inner_path(&dir.path)).transpose()?;
            let is_in_the_way = here.as_ref().is_some_and(is_beneath);
            if !is_in_the_way && here.as_ref().is_some_and(|here| !parents.contains(here)) {
                return Ok(());
            }
            if let Some(reason) = dir.error {
                let message = format!(
                    "cannot read {}/{}: {reason}",
                    copy.dir,
                    String::from_utf8_lossy(&dir.path)
                );
                return Err(Error::new(
                    ErrorKind::PermissionDenied,
                    message,
                    "make it readable in the sandbox",
                ));
            }
            for entry in dir.entries {
                let path = inner_path(&scanned_path(&dir.path, &entry.name))?;
                if entries.len() > limit {
                    return Err(too_many(&path));
                }
                if is_in_the_way || paths.contains(&path) || parents.contains(&path) {
                    entries.insert(path, entry);
                }
            }
            Ok(())
        };
        if !paths.is_empty() {
            copy.scan(&skipped, visit)?;
        }
        let is_file =
            |entry: &&ScannedEntry| matches!(entry.kind, ScannedKind::File | ScannedKind::Link);
        let wanted = |path: &&'_ InnerPath| entries.get(*path).filter(is_file).map(kind_of);
        let wanted: Vec<_> = paths
            .iter()
            .filter_map(|path| Some((*path, wanted(path)?, baseline.version(path, pool))))
            .collect();
        let fetched = wanted.iter().zip(copy.fetch(&wanted, pool)?);
        let versions =
            fetched.filter_map(|((path, ..), version)| Some(((*path).clone(), version?))).collect();
        Ok(Self { entries, versions })
    }

    pub fn version(&self, path: &InnerPath) -> Option<FileVersion> {
        self.versions.get(path).copied()
    }

    /// The file or link at `path`.
    pub fn file(&self, path: &InnerPath) -> Option<&ScannedEntry> {
        self.entries.get(path).filter(|_| self.versions.contains_key(path))
    }
}

impl Destination for SandboxView {
    fn present(&self, path: &InnerPath) -> Result<Present> {
        let is_dir = |entry: &ScannedEntry| entry.kind == ScannedKind::Directory;
        if let Some(parent) =
            path.dirs().find(|dir| self.entries.get(dir).is_some_and(|it| !is_dir(it)))
        {
            return Ok(Present::Behind(parent));
        }
        Ok(match (self.versions.get(path), self.entries.get(path)) {
            (Some(version), _) => Present::Is(*version),
            (None, None) => Present::Nothing,
            (None, Some(entry)) if is_dir(entry) => {
                let after = self.entries.range::<InnerPath, _>(path..);
                let near =
                    after.take_while(|(other, _)| other.as_bytes().starts_with(path.as_bytes()));
                let files = near.filter(|(other, entry)| other.is_within(path) && !is_dir(entry));
                Present::Directory(files.map(|(other, _)| other.clone()).collect())
            }
            (None, Some(_)) => Present::Special,
        })
    }
}
