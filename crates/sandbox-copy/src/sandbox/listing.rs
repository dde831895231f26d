//! One scan of a sandbox's directory, sorted by what the baseline knows.

use std::collections::{BTreeMap, HashSet};

use sandbox_domain::working_copy::{FileVersion, InnerPath};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::fingerprint;
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_protocol::copies::{ScannedDir, ScannedEntry, ScannedKind};

use super::dir::{Scan, over_limit};
use super::untouched::Untouched;
use crate::baseline::cache::{KnownFiles, LastScan};
use crate::baseline::{Baseline, Record};
use crate::host::listing::kind_of;

/// The most memory for new files, counting 130 bytes for each beside its path. Directories get a quarter more.
const MAX_NEW_SIZE: usize = 56 << 20;

/// A directory that has nothing of the baseline's.
pub struct NewDir {
    pub mode: u32,
    pub was_skipped: bool,
}

#[derive(Default)]
pub struct Listing {
    /// For each of the baseline's records, whether the sandbox has a file there.
    pub is_there: Vec<bool>,
    /// Those files, by their records' places, if they are not known to be unchanged.
    pub suspects: Vec<(usize, ScannedEntry)>,
    pub new_files: Vec<(InnerPath, ScannedEntry)>,
    pub new_dirs: BTreeMap<InnerPath, NewDir>,
    /// Whether a directory was skipped that has files of the baseline's.
    pub has_gaps: bool,
    /// As [`LastScan::unchanged`], for the next scan.
    pub unchanged: BTreeMap<u64, u64>,
    /// Whether a directory's files were left out, and the baseline has other records of them than at the last scan.
    pub is_outdated: bool,
    /// A new file that was over the limit, and is not listed. A `.gitignore` always is.
    pub overflow: Option<InnerPath>,
    /// The directories that have a `.git`. `None` is the top.
    pub repositories: Vec<Option<InnerPath>>,
    pub unreadable: Vec<(Option<InnerPath>, String)>,
    spent: usize,
}

/// The path of an entry that a guest has listed.
pub fn inner_path(path: &[u8]) -> Result<InnerPath> {
    InnerPath::new(path).filter(|path| path.names().count() <= MAX_DEPTH).ok_or_else(|| {
        let start = String::from_utf8_lossy(&path[..path.len().min(200)]);
        Error::new(
            ErrorKind::LimitExceeded,
            format!("the sandbox has a path that is malformed, or over the limit of {MAX_DEPTH} names or 4 KiB: {start}"),
            "delete it in the sandbox",
        )
    })
}

impl Listing {
    pub fn read(
        scan: Scan,
        baseline: &Baseline,
        known: &KnownFiles,
        last: &LastScan,
        mounted: &[InnerPath],
        untouched: &Untouched,
    ) -> Result<Self> {
        let mut listing =
            Self { is_there: vec![false; baseline.records().len()], ..Self::default() };
        // A sandbox may list one directory many times.
        let mut digested = HashSet::new();
        scan.read(|mut dir| {
            untouched.remove_from(&mut dir);
            let (digest, is_known) = (dir.digest, dir.is_known);
            let prefix =
                if dir.path.is_empty() { Vec::new() } else { [&dir.path[..], b"/"].concat() };
            let changes = listing.count_of_changes();
            listing.add(dir, baseline, known, mounted)?;
            let has_changes = listing.count_of_changes() > changes;
            let is_first =
                !baseline.places_of(&prefix).is_empty() && digested.insert(prefix.clone());
            match digest.filter(|_| is_first && !has_changes) {
                Some(digest) => {
                    listing.add_digest(digest, &prefix, baseline, is_known.then_some(last))
                }
                None => listing.is_outdated |= is_known,
            }
            Ok(())
        })?;
        listing.new_files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        listing.new_files.dedup_by(|a, b| a.0 == b.0);
        Ok(listing)
    }

    /// Notes a directory with no new or changed file. `last` is given if its files were left out for that scan's sake.
    fn add_digest(
        &mut self,
        digest: u64,
        prefix: &[u8],
        baseline: &Baseline,
        last: Option<&LastScan>,
    ) {
        let files = baseline.files_in(prefix);
        let hash = hash_of(files.iter().map(|at| &baseline.records()[*at]));
        if let Some(last) = last {
            self.is_outdated |= last.unchanged.get(&digest) != Some(&hash);
            files.iter().for_each(|at| self.is_there[*at] = true);
        }
        if self.overflow.is_none() && files.iter().all(|at| self.is_there[*at]) {
            self.unchanged.insert(digest, hash);
        }
    }

    fn count_of_changes(&self) -> usize {
        self.suspects.len() + self.new_files.len()
    }

    fn add(
        &mut self,
        dir: ScannedDir,
        baseline: &Baseline,
        known: &KnownFiles,
        mounted: &[InnerPath],
    ) -> Result<()> {
        let here = (!dir.path.is_empty()).then(|| inner_path(&dir.path)).transpose()?;
        if let Some(reason) = dir.error {
            self.spend_on_dir(here.as_ref(), reason.len())?;
            self.unreadable.push((here.clone(), reason));
        }
        let mut path = dir.path;
        path.extend(here.as_ref().map(|_| b'/'));
        let (start, places) = (path.len(), baseline.places_of(&path));
        for mut entry in dir.entries {
            path.truncate(start);
            path.append(&mut entry.name);
            entry.name = Vec::new();
            if mounted.iter().any(|mounted| mounted.as_bytes() == path) {
                continue;
            }
            match entry.kind {
                ScannedKind::File | ScannedKind::Link => {
                    let at = baseline.position_among(places.clone(), &path);
                    self.add_file(
                        &path,
                        entry,
                        at.and_then(|at| Some((at, baseline.records()[at].version()?))),
                        known,
                    )?
                }
                ScannedKind::Directory | ScannedKind::Skipped => {
                    let was_skipped = entry.kind == ScannedKind::Skipped;
                    if baseline.has_beneath(&path) {
                        self.has_gaps |= was_skipped;
                    } else {
                        let path = inner_path(&path)?;
                        self.spend_on_dir(Some(&path), 0)?;
                        self.new_dirs.insert(path, NewDir { mode: entry.mode, was_skipped });
                    }
                }
                ScannedKind::Git => {
                    self.spend_on_dir(here.as_ref(), 0)?;
                    self.repositories.push(here.clone());
                }
                ScannedKind::Special => {}
            }
        }
        Ok(())
    }

    /// `old` is the place of the baseline's record for it, and the version there.
    fn add_file(
        &mut self,
        path: &[u8],
        entry: ScannedEntry,
        old: Option<(usize, FileVersion)>,
        known: &KnownFiles,
    ) -> Result<()> {
        if let Some((at, old)) = old {
            let is_unchanged = old.kind == kind_of(&entry) && known.has(path, &entry, &old);
            if !std::mem::replace(&mut self.is_there[at], true) && !is_unchanged {
                self.suspects.push((at, entry));
            }
            return Ok(());
        }
        let path = inner_path(path)?;
        if path.name() == b".gitignore" {
            self.spend_on_dir(Some(&path), 0)?;
        } else if self.spent < MAX_NEW_SIZE {
            self.spent += path.as_bytes().len() + 130;
        } else {
            self.overflow = Some(path);
            return Ok(());
        }
        self.new_files.push((path, entry));
        Ok(())
    }

    fn spend_on_dir(&mut self, dir: Option<&InnerPath>, more: usize) -> Result<()> {
        self.spent += dir.map_or(0, |dir| dir.as_bytes().len()) + more + 80;
        if self.spent <= MAX_NEW_SIZE / 4 * 5 {
            return Ok(());
        }
        Err(too_many(&dir.cloned().map_or_else(|| inner_path(b".git"), Ok)?))
    }
}

fn hash_of<'a>(records: impl Iterator<Item = &'a Record>) -> u64 {
    let one = |record: &Record| {
        let version = record.version().map(|it| (it.kind as u8, it.digest));
        fingerprint::of((&record.path, version))
    };
    records.map(one).fold(0, u64::wrapping_add)
}

pub fn too_many(example: &InnerPath) -> Error {
    over_limit("about 300,000 new files", example)
}
