//! Finding what a sandbox has changed since the baseline.
//!
//! A new file is a change if the sandbox's git tracks it, if it is a deleted file moved, or if neither side ignores it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use sandbox_domain::working_copy::{Contents, Difference, InnerPath, Selection, VersionKind};
use sandbox_domain::working_copy::{SkipReason, apply};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_fs::scanned_path;
use sandbox_protocol::copies::ScannedEntry;

use super::dir::{MAX_CONTENT, SandboxDir, Scan, over_limit};
use super::listing::{Listing, inner_path, too_many};
use super::untouched::Untouched;
use crate::baseline::Baseline;
use crate::baseline::cache::{self, KnownFiles, LastScan};
use crate::contents::Pool;
use crate::git::command::{Git, fields, words};
use crate::git::in_sandbox::{SandboxGit, if_git_works};
use crate::host::listing::kind_of;
use crate::patterns::{IgnoreFiles, Patterns};

/// How many of the sandbox's ignore files count, and how large each may be.
const MAX_RULE_FILES: usize = 1000;
const MAX_RULE_FILE_SIZE: u64 = 64 << 10;
/// Git is asked about up to this many paths by name, and else for its whole index.
const MAX_NAMED_TO_GIT: usize = 50;
const MAX_SCANS: usize = 5;
/// How many files of a deleted file's size are read to find where it went.
const MAX_MOVE_CANDIDATES: usize = 10_000;

/// Says whether the other side ignores each path, given whether that is a directory.
pub type OtherSide<'a> = &'a mut dyn FnMut(&[(&InnerPath, bool)]) -> Result<Vec<bool>>;

/// A deleted file at the place that it was moved to.
type MovedFile = (Difference, ScannedEntry);

#[derive(Default)]
pub struct Comparison {
    /// In the order of their paths. Their contents are in the pool.
    pub differences: Vec<Difference>,
    /// The modes of the new files and directories.
    pub modes: BTreeMap<InnerPath, u32>,
    /// The directories that have a `.git`.
    pub repositories: Vec<Option<InnerPath>>,
    pub rules: IgnoreFiles,
    pub notices: Vec<Notice>,
}

pub struct Comparer<'a> {
    pub copy: &'a SandboxDir<'a>,
    pub selection: &'a Selection,
    pub excluded: &'a [String],
    pub protected: &'a [InnerPath],
    pub pool: &'a Pool,
    /// The files that count as absent.
    pub untouched: &'a Untouched,
}

/// The new paths that are no change.
#[derive(Default)]
struct Ignored {
    /// The outermost ones.
    dirs: BTreeSet<InnerPath>,
    files: BTreeSet<InnerPath>,
    /// The files among or in those that the sandbox's git tracks all the same.
    tracked: BTreeSet<InnerPath>,
}

impl Ignored {
    fn is_in_dir(&self, path: &InnerPath) -> bool {
        !self.dirs.is_empty() && path.dirs().any(|dir| self.dirs.contains(&dir))
    }

    /// The files, and the directories in which the listing has any or may have missed some. Git need not be asked about the others.
    fn with_files_in(&self, listing: &Listing) -> Vec<InnerPath> {
        let skipped = listing.new_dirs.iter().filter(|(_, dir)| dir.was_skipped);
        let paths = listing.new_files.iter().map(|file| &file.0).chain(skipped.map(|dir| dir.0));
        let mut dirs = BTreeSet::new();
        for path in paths.filter(|_| !self.dirs.is_empty()) {
            dirs.extend(path.dirs().chain([path.clone()]).find(|dir| self.dirs.contains(dir)));
        }
        let dirs = if listing.overflow.is_some() { &self.dirs } else { &dirs };
        dirs.iter().chain(&self.files).cloned().collect()
    }

    fn has(&self, path: &InnerPath) -> bool {
        (self.files.contains(path) || self.is_in_dir(path)) && !self.tracked.contains(path)
    }
}

/// A comparison for which the guest is scanning already, while the host gets ready.
pub struct Begun {
    last: LastScan,
    scan: Scan,
}

impl From<Scan> for Begun {
    fn from(scan: Scan) -> Self {
        Self { last: LastScan::default(), scan }
    }
}

impl Comparer<'_> {
    pub fn begin(&self, baseline: &Baseline) -> Result<Begun> {
        let last = cache::load(&baseline.store, cache::OF_LAST_SCAN);
        Ok(Begun { scan: self.begin_scan(&last)?, last })
    }

    fn begin_scan(&self, last: &LastScan) -> Result<Scan> {
        let skipped = [&last.skipped, self.selection.mounted()].concat();
        self.copy.begin_scan(&skipped, last.unchanged.keys().copied())
    }

    pub fn compare(
        &self,
        begun: Begun,
        baseline: &mut Baseline,
        other_side: OtherSide<'_>,
    ) -> Result<Comparison> {
        let mut known: KnownFiles = cache::load(&baseline.store, cache::OF_SANDBOX);
        let excluded = Patterns::new("a pattern to exclude", self.excluded)?;
        let (listing, rules, ignored) = self.list(begun, baseline, &known, other_side)?;
        self.check_readable(&listing, baseline, &ignored)?;
        let Listing { is_there, suspects, mut new_files, new_dirs, repositories, .. } = listing;
        new_files.retain(|(path, _)| !ignored.has(path));

        let records = baseline.records();
        let in_baseline = records.iter().filter(|record| record.stored.is_some());
        let all_paths =
            in_baseline.map(|record| &record.path).chain(new_files.iter().map(|(path, _)| path));
        self.selection.check_all_match(all_paths)?;
        let is_selected = |path: &InnerPath| self.selection.has(path) && !excluded.has(path, false);
        let is_protected = |path: &InnerPath| apply::is_protected(path, self.protected);
        new_files.retain(|(path, _)| is_selected(path));
        let protected: Vec<_> = new_files.extract_if(.., |(path, _)| is_protected(path)).collect();
        let mut notices = Vec::from_iter(
            SkipReason::Protected
                .notice(&protected.iter().map(|(path, _)| path).collect::<Vec<_>>()),
        );

        let suspects = suspects.into_iter().map(|(at, entry)| (records[at].path.clone(), entry));
        let mut files: Vec<_> =
            suspects.filter(|(path, _)| is_selected(path) && !is_protected(path)).collect();
        files.append(&mut new_files);
        let mut differences = self.differences(&files, baseline, &mut known)?;
        for (record, _) in records
            .iter()
            .zip(is_there)
            .filter(|(record, is_there)| !is_there && record.stored.is_some())
        {
            if is_selected(&record.path) && !is_protected(&record.path) {
                let old = baseline.version(&record.path, self.pool);
                differences.push(Difference { path: record.path.clone(), old, new: None });
            }
        }
        if !(ignored.dirs.is_empty() && ignored.files.is_empty()) {
            let may_be = |path: &InnerPath| {
                ignored.has(path) && !is_protected(path) && !excluded.has(path, false)
            };
            let (moved, lost) = self.find_moved(&differences, baseline, &known, &may_be)?;
            for (difference, entry) in moved {
                files.push((difference.path.clone(), entry));
                differences.push(difference);
            }
            let answers = other_side(&lost.iter().map(|path| (path, false)).collect::<Vec<_>>())?;
            let hidden: Vec<_> =
                lost.iter().zip(answers).filter_map(|(path, is)| is.then_some(path)).collect();
            notices.extend(apply::may_have_moved(&hidden));
        }
        differences.sort_by(|a, b| a.path.cmp(&b.path));

        let added = files
            .into_iter()
            .filter(|(path, _)| baseline.record(path).is_none_or(|it| it.stored.is_none()));
        let dirs = new_dirs.into_iter().map(|(path, dir)| (path, dir.mode));
        let modes = added.map(|(path, entry)| (path, entry.mode)).chain(dirs).collect();
        known.save(&mut baseline.store, cache::OF_SANDBOX);
        Ok(Comparison { differences, modes, repositories, rules, notices })
    }

    /// Scans until it has skipped only directories that are ignored, and notes what the next scan need not send.
    fn list(
        &self,
        Begun { mut last, scan }: Begun,
        baseline: &mut Baseline,
        known: &KnownFiles,
        other_side: OtherSide<'_>,
    ) -> Result<(Listing, IgnoreFiles, Ignored)> {
        let mut first = Some(scan);
        baseline.load()?;
        for attempt in 0..MAX_SCANS {
            let scan = first.take().map_or_else(|| self.begin_scan(&last), Ok)?;
            let mut listing = Listing::read(
                scan,
                baseline,
                known,
                &last,
                self.selection.mounted(),
                self.untouched,
            )?;
            if listing.is_outdated {
                last.unchanged.clear();
                continue;
            }
            let rules = self.read_rules(&listing, baseline)?;
            let ignored = self.ignored(&listing, baseline, &rules, other_side)?;
            let with_tracked: BTreeSet<_> =
                ignored.tracked.iter().flat_map(InnerPath::dirs).collect();
            let may_skip = |dir: &InnerPath| {
                (ignored.dirs.contains(dir) || ignored.is_in_dir(dir))
                    && !with_tracked.contains(dir)
            };
            let is_whole = !listing.has_gaps
                && listing.new_dirs.iter().all(|(dir, new)| !new.was_skipped || may_skip(dir));
            let is_outermost = |dir: &&InnerPath| {
                may_skip(dir) && !dir.dirs().next_back().is_some_and(|it| may_skip(&it))
            };
            let skipped = listing.new_dirs.keys().filter(is_outermost).cloned().collect();
            let next = LastScan { skipped, unchanged: std::mem::take(&mut listing.unchanged) };
            match &listing.overflow {
                None if is_whole => {
                    if attempt > 0 || next != last {
                        cache::save(&mut baseline.store, cache::OF_LAST_SCAN, &next);
                    }
                    return Ok((listing, rules, ignored));
                }
                Some(example) if next.skipped == last.skipped => return Err(too_many(example)),
                _ => last = next,
            }
        }
        let message = "what the sandbox ignores kept changing while it was compared";
        Err(Error::new(ErrorKind::Busy, message, "try again; {jobs} lists its jobs"))
    }

    /// Reads those of the sandbox's ignore files that bear on its new paths.
    fn read_rules(&self, listing: &Listing, baseline: &Baseline) -> Result<IgnoreFiles> {
        let new_paths =
            listing.new_files.iter().map(|(path, _)| path).chain(listing.new_dirs.keys());
        let mut dirs = BTreeSet::new();
        for path in new_paths {
            for dir in path.dirs().rev().map(Some).chain([None]) {
                if !dirs.insert(dir) {
                    break;
                }
            }
        }
        let is_new_rules = |path: &InnerPath| {
            let found = listing.new_files.binary_search_by(|(other, _)| other.cmp(path));
            found.is_ok_and(|at| listing.new_files[at].1.size <= MAX_RULE_FILE_SIZE)
        };
        let is_old_rules = |path: &InnerPath| {
            baseline.position(path.as_bytes()).is_some_and(|at| listing.is_there[at])
        };
        let repositories: BTreeSet<_> = listing.repositories.iter().collect();
        let mut files = Vec::new();
        for dir in &dirs {
            if repositories.contains(dir) {
                files.push((dir, inner_path(b".git/info/exclude")?.beneath(dir.as_ref())));
            }
            let path = inner_path(b".gitignore")?.beneath(dir.as_ref());
            files.extend((is_new_rules(&path) || is_old_rules(&path)).then_some((dir, path)));
        }
        files.sort_by_key(|(dir, _)| dir.as_ref().map(|dir| dir.names().count()));
        files.truncate(MAX_RULE_FILES);
        let wanted: Vec<_> = files
            .iter()
            .map(|(_, path)| (path, VersionKind::File, baseline.version(path, self.pool)))
            .collect();
        let mut texts = BTreeMap::<_, Vec<Vec<u8>>>::new();
        for ((dir, _), version) in files.iter().zip(self.copy.fetch(&wanted, self.pool)?) {
            let version = version.filter(|version| version.size <= MAX_RULE_FILE_SIZE);
            texts
                .entry(*dir)
                .or_default()
                .extend(version.map(|it| self.pool.text(&it)).transpose()?.flatten());
        }
        let mut rules = IgnoreFiles::default();
        for (dir, texts) in texts {
            rules.add(dir.clone(), &texts, repositories.contains(dir));
        }
        Ok(rules)
    }

    fn ignored(
        &self,
        listing: &Listing,
        baseline: &Baseline,
        rules: &IgnoreFiles,
        other_side: OtherSide<'_>,
    ) -> Result<Ignored> {
        let mut ignored = Ignored::default();
        let mut by_depth = BTreeMap::<usize, Vec<&InnerPath>>::new();
        for dir in listing.new_dirs.keys() {
            by_depth.entry(dir.names().count()).or_default().push(dir);
        }
        let files = listing.new_files.iter().map(|(path, _)| path).collect();
        // Nothing in an ignored directory is asked about, so the outer ones come first.
        for (mut paths, is_dir) in
            by_depth.into_values().map(|dirs| (dirs, true)).chain([(files, false)])
        {
            paths.retain(|path| !ignored.is_in_dir(path));
            let (own, open): (Vec<_>, Vec<_>) =
                paths.into_iter().partition(|path| rules.ignore(path, is_dir));
            let answers = other_side(&open.iter().map(|path| (*path, is_dir)).collect::<Vec<_>>())?;
            let others = open.into_iter().zip(answers).filter_map(|(path, is)| is.then_some(path));
            (if is_dir { &mut ignored.dirs } else { &mut ignored.files })
                .extend(own.into_iter().chain(others).cloned());
        }
        let to_ask = ignored.with_files_in(listing);
        for top in &listing.repositories {
            if !top.as_ref().is_some_and(|top| ignored.dirs.contains(top) || ignored.is_in_dir(top))
            {
                let tracked = self.tracked(top.as_ref(), &to_ask, &ignored)?;
                ignored.tracked.extend(
                    tracked
                        .into_iter()
                        .filter(|path| baseline.record(path).is_none_or(|it| it.stored.is_none())),
                );
            }
        }
        Ok(ignored)
    }

    /// Those of the ignored files among or in `paths` that the sandbox's repository at `top` tracks.
    fn tracked(
        &self,
        top: Option<&InnerPath>,
        paths: &[InnerPath],
        ignored: &Ignored,
    ) -> Result<Vec<InnerPath>> {
        let names: Vec<_> = paths.iter().filter_map(|path| path.relative_to(top)).collect();
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let mut arguments = words(&["--literal-pathspecs", "ls-files", "-z", "--"]);
        if names.len() <= MAX_NAMED_TO_GIT {
            arguments.extend(names.iter().map(|name| OsStr::from_bytes(name.as_bytes())));
        }
        let listing = if_git_works(SandboxGit::at(self.copy, top).output(&arguments, &[]))?
            .unwrap_or_default();
        let paths = fields(&listing).filter_map(|name| Some(InnerPath::new(name)?.beneath(top)));
        Ok(paths.filter(|path| ignored.has(path)).collect())
    }

    /// Refuses to go on if a directory that could not be read may have a change.
    fn check_readable(
        &self,
        listing: &Listing,
        baseline: &Baseline,
        ignored: &Ignored,
    ) -> Result<()> {
        let matters = |dir: &InnerPath| {
            let is_ignored = ignored.dirs.contains(dir) || ignored.is_in_dir(dir);
            self.selection.touches(dir) && (baseline.has_beneath(dir.as_bytes()) || !is_ignored)
        };
        let Some((dir, reason)) =
            listing.unreadable.iter().find(|(dir, _)| dir.as_ref().is_none_or(matters))
        else {
            return Ok(());
        };
        let dir = dir.as_ref().map_or(self.copy.dir.into(), ToString::to_string);
        let hint = "make it readable in the sandbox, or name the other paths";
        Err(Error::new(
            ErrorKind::PermissionDenied,
            format!("cannot look for changes in {dir}: {reason}"),
            hint,
        ))
    }

    /// Reads `files`, and gives those that are not as in the baseline.
    fn differences(
        &self,
        files: &[(InnerPath, ScannedEntry)],
        baseline: &Baseline,
        known: &mut KnownFiles,
    ) -> Result<Vec<Difference>> {
        let wanted = |(path, entry): &'_ (InnerPath, ScannedEntry)| {
            let old = baseline.record(path).and_then(|record| record.version());
            (kind_of(entry), old.filter(|old| old.size == entry.size))
        };
        let wanted: Vec<_> =
            files.iter().map(|file| (&file.0, wanted(file).0, wanted(file).1)).collect();
        let changed = || {
            files.iter().zip(&wanted).filter(|(_, wanted)| wanted.2.is_none()).map(|(file, _)| file)
        };
        let total = changed().fold(0, |total: u64, (_, entry)| total.saturating_add(entry.size));
        if let Some((largest, _)) =
            changed().max_by_key(|(_, entry)| entry.size).filter(|_| total > MAX_CONTENT)
        {
            return Err(over_limit("4 GiB", largest));
        }
        let mut differences = Vec::new();
        for ((path, entry), new) in files.iter().zip(self.copy.fetch(&wanted, self.pool)?) {
            if new != baseline.record(path).and_then(|record| record.version()) {
                differences.push(Difference {
                    path: path.clone(),
                    old: baseline.version(path, self.pool),
                    new,
                });
            } else if let Some(version) = &new {
                known.learn(path.as_bytes(), entry, version);
            }
        }
        Ok(differences)
    }

    /// Looks among the ignored files for the deleted ones. Gives those that it finds, and the paths of the others.
    ///
    /// A build often leaves a copy of a source, so only the very file counts, where its inode is known.
    fn find_moved(
        &self,
        differences: &[Difference],
        baseline: &Baseline,
        known: &KnownFiles,
        may_be: &dyn Fn(&InnerPath) -> bool,
    ) -> Result<(Vec<MovedFile>, Vec<InnerPath>)> {
        let added: BTreeSet<_> =
            differences.iter().filter_map(|one| Some(one.new?.digest)).collect();
        let mut deleted = BTreeMap::<u64, Vec<_>>::new();
        for Difference { path, old, .. } in differences.iter().filter(|one| one.new.is_none()) {
            if let Some(old) = old.filter(|old| !added.contains(&old.digest)) {
                deleted.entry(old.size).or_default().push((path, old.digest, known.inode_of(path)));
            }
        }
        let mut candidates = Vec::new();
        if !deleted.is_empty() {
            self.copy.scan(self.selection.mounted(), |mut dir| {
                self.untouched.remove_from(&mut dir);
                for entry in
                    dir.entries.into_iter().filter(|it| it.is_file_or_link() && it.size > 0)
                {
                    let is_it = |(_, _, inode): &(_, _, Option<u64>)| {
                        inode.is_none_or(|inode| inode == entry.inode)
                    };
                    if deleted.get(&entry.size).is_some_and(|same| same.iter().any(is_it))
                        && candidates.len() < MAX_MOVE_CANDIDATES
                    {
                        let path = inner_path(&scanned_path(&dir.path, &entry.name))?;
                        let is_new =
                            baseline.record(&path).is_none_or(|record| record.stored.is_none());
                        candidates.extend((is_new && may_be(&path)).then_some((path, entry)));
                    }
                }
                Ok(())
            })?;
        }
        candidates.sort_by(|a, b| a.0.cmp(&b.0));
        candidates.dedup_by(|a, b| a.0 == b.0);
        let wanted: Vec<_> =
            candidates.iter().map(|(path, entry)| (path, kind_of(entry), None)).collect();
        let (versions, mut moved) = (self.copy.fetch(&wanted, self.pool)?, Vec::new());
        for ((path, entry), new) in candidates.into_iter().zip(versions) {
            if let Some(version) = new
                && let Some(same) = deleted.get_mut(&version.size)
                && let Some(at) = same.iter().position(|(_, digest, _)| *digest == version.digest)
            {
                same.swap_remove(at);
                moved.push((Difference { path, old: None, new }, entry));
            }
        }
        let mut lost: Vec<_> =
            deleted.into_values().flatten().map(|(path, ..)| path.clone()).collect();
        lost.sort();
        Ok((moved, lost))
    }
}
