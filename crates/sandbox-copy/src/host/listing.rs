//! Which of the user's files a copy has, as the host's git and the domain say.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_domain::ports::CopySource;
use sandbox_domain::repository::config::Filter;
use sandbox_domain::working_copy::apply::STAGING_NAME;
use sandbox_domain::working_copy::incoming::{Admission, FileFacts, admit};
use sandbox_domain::working_copy::tokens::Tokens;
use sandbox_domain::working_copy::{InnerPath, VersionKind, listed};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_fs::tree::MAX_DEPTH;
use sandbox_fs::{fingerprint, scanned_path};
use sandbox_protocol::copies::{ScannedDir, ScannedEntry, ScannedKind};

use super::checkouts::{Checkout, Checkouts};
use crate::baseline::Baseline;
use crate::baseline::cache::{self, KnownFiles, LastSync};
use crate::errors::failed;
use crate::patterns::Patterns;
use crate::small_file::holds_a_token;

pub struct HostFile {
    pub path: InnerPath,
    /// It has no name.
    pub entry: ScannedEntry,
    pub admission: Admission,
    pub facts: FileFacts,
}

pub fn kind_of(entry: &ScannedEntry) -> VersionKind {
    if entry.kind == ScannedKind::Link {
        VersionKind::Link
    } else {
        VersionKind::of_file(entry.mode)
    }
}

#[derive(Default)]
pub struct HostListing {
    /// In the order of their paths.
    pub files: Vec<HostFile>,
    /// The directories that are not ignored, with their modes.
    pub dirs: Vec<(InnerPath, u32)>,
    /// The repositories whose tops are in the directory, the outer ones first.
    pub checkouts: Vec<Arc<Checkout>>,
    /// Git directories that lie in it under another name than `.git`.
    pub git_dirs: Vec<InnerPath>,
    pub unreadable: Vec<InnerPath>,
    pub notices: Vec<Notice>,
    /// The outermost paths that were passed over, as ignored ones are.
    pub skipped: Vec<InnerPath>,
    summary: Summary,
    every_git_dir: Vec<PathBuf>,
}

/// A hash of a tree's metadata, in any order.
#[derive(Default)]
struct Summary {
    sum: u64,
    may_hide_a_change: bool,
}

impl Summary {
    fn add(&mut self, path: &[u8], entry: &ScannedEntry) {
        let is_file = entry.is_file_or_link();
        self.sum =
            self.sum.wrapping_add(fingerprint::of((path, is_file.then_some(entry.fingerprint))));
        self.may_hide_a_change |= is_file && !entry.is_settled;
    }

    fn with(&self, baseline: &Baseline) -> Option<u64> {
        (!self.may_hide_a_change).then(|| fingerprint::of((self.sum, baseline.revision())))
    }
}

fn scan(dir: &Path, visit: impl FnMut(&mut ScannedDir) -> Result<()> + Send) -> Result<()> {
    sandbox_fs::scan(dir, visit).map_err(|error| failed(dir, error))?
}

/// Whether nothing has changed in the directory, its repositories or the baseline since `last`. It runs no git.
pub fn is_as_at(last: &LastSync, source: &CopySource<'_>, baseline: &Baseline) -> Result<bool> {
    if last.summary.is_none() {
        return Ok(false);
    }
    let skipped: HashSet<&[u8]> = last.skipped.iter().map(InnerPath::as_bytes).collect();
    let sum =
        last.git_dirs().fold(0_u64, |sum, dir| sum.wrapping_add(fingerprint::of_git_dir(&dir)));
    let mut summary = Summary { sum, may_hide_a_change: false };
    scan(source.dir, |dir| {
        dir.entries.retain(|entry| {
            let path = scanned_path(&dir.path, &entry.name);
            let counts = !skipped.contains(&path[..]);
            if counts {
                summary.add(&path, entry);
            }
            counts
        });
        Ok(())
    })?;
    Ok(summary.with(baseline) == last.summary)
}

struct Lister<'a, 's> {
    source: &'a CopySource<'a>,
    checkouts: &'a mut Checkouts<'s>,
    baseline: &'a Baseline,
    included: Patterns,
    /// Whether ignored directories are entered, to find what is included.
    enters_ignored: bool,
    ignored_dirs: HashSet<InnerPath>,
    listing: HostListing,
}

impl HostListing {
    /// Lists the directory. Only for the first copy, whose baseline is empty, does that cover what is ignored and included.
    pub fn new<'a>(
        source: &'a CopySource<'a>,
        checkouts: &mut Checkouts<'a>,
        baseline: &Baseline,
        is_first: bool,
    ) -> Result<Self> {
        let included = Patterns::new("copy_include", &source.included)?;
        let mut lister = Lister {
            enters_ignored: is_first && !included.is_empty(),
            ignored_dirs: HashSet::new(),
            listing: Self::default(),
            source,
            checkouts,
            baseline,
            included,
        };
        if let Some(above) = lister.checkouts.top().filter(|top| top.prefix.is_some()).cloned() {
            let top = above.repository.location.dir().display();
            let message = format!(
                "the copy has no git history, since it is only a part of the repository {top}"
            );
            lister
                .listing
                .notices
                .push(Notice::skipped(message).with_hint("copy from there to have it"));
            lister.listing.watch(&above);
        }
        scan(source.dir, |dir| lister.visit(dir))?;
        let Lister { mut listing, checkouts, .. } = lister;
        listing.files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        listing.dirs.sort_unstable();
        listing.checkouts.sort_by(|a, b| a.top.cmp(&b.top));
        let has_filters =
            |checkout: &Arc<Checkout>| !checkout.repository.config.filters().is_empty();
        let mut filters = Default::default();
        if listing.checkouts.iter().chain(checkouts.top()).any(has_filters) {
            let unignored = listing.files.iter().filter(|file| !file.facts.is_ignored);
            filters = checkouts.filters(unignored.map(|file| &file.path))?;
        }
        for file in &mut listing.files {
            if file.entry.kind == ScannedKind::File {
                file.facts.filter = filters.get(&file.path).copied().unwrap_or(Filter::None);
            }
            file.admission = admit(&file.path, file.facts);
        }
        listing.search_for_tokens(source, baseline);
        Ok(listing)
    }

    /// Judges again the untracked files that hold one of the caller's tokens. Those that the copy has already are not read.
    fn search_for_tokens(&mut self, source: &CopySource<'_>, baseline: &Baseline) {
        let tokens = Tokens::of(source.host.caller);
        let known = LazyCell::new(|| cache::load::<KnownFiles>(&baseline.store, cache::OF_HOST));
        let is_unchanged = |HostFile { path, entry, .. }: &HostFile| {
            let version = baseline.record(path).and_then(|record| record.version());
            version.is_some_and(|version| known.has(path.as_bytes(), entry, &version))
        };
        for file in self.files.iter_mut().filter(|_| !tokens.is_empty()) {
            if file.admission == Admission::Content && !file.facts.is_tracked && !is_unchanged(file)
            {
                let path = source.path_of(&file.path);
                file.facts.holds_a_token = file.entry.kind == ScannedKind::File
                    && holds_a_token(&path, file.entry.size, &tokens);
                file.admission = admit(&file.path, file.facts);
            }
        }
    }

    pub fn file(&self, path: &InnerPath) -> Option<&HostFile> {
        self.files.get(self.files.binary_search_by(|file| file.path.cmp(path)).ok()?)
    }

    fn watch(&mut self, checkout: &Checkout) {
        self.every_git_dir.extend(checkout.repository.location.git_dirs().cloned());
        self.summary.sum = self.summary.sum.wrapping_add(checkout.repository.fingerprint);
    }

    /// The notices of all that the copy does not get as it is.
    pub fn left_out(&mut self) -> Vec<Notice> {
        let mut notices = self.notices.clone();
        for admission in [Admission::Credential, Admission::StoredForm, Admission::Unfiltered] {
            let its = self.files.iter().filter(|file| file.admission == admission);
            notices.extend(admission.notice(&its.map(|file| &file.path).collect::<Vec<_>>()));
        }
        self.unreadable.sort();
        if !self.unreadable.is_empty() {
            let paths = listed(&self.unreadable, ", ");
            notices.push(Notice::skipped(format!(
                "these cannot be read, and were not copied: {paths}"
            )));
        }
        notices
    }

    /// Notes a file that may not be read, and gives `None` for it, as for one that has just been deleted.
    pub fn unless_unreadable<T>(
        unreadable: &mut Vec<InnerPath>,
        path: &InnerPath,
        read: io::Result<T>,
    ) -> io::Result<Option<T>> {
        match read {
            Ok(value) => return Ok(Some(value)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                unreadable.push(path.clone())
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// What tells later that the directory is still as listed. The copy must have all of it, and `baseline` say so.
    pub fn into_last_sync(self, baseline: &Baseline, notices: &[Notice]) -> LastSync {
        LastSync {
            summary: self.summary.with(baseline),
            skipped: self.skipped,
            git_dirs: self
                .every_git_dir
                .iter()
                .map(|dir| dir.as_os_str().as_bytes().into())
                .collect(),
            reported: hash_of(notices),
        }
    }
}

pub fn hash_of(notices: &[Notice]) -> u64 {
    fingerprint::of(notices.iter().map(Notice::message).collect::<Vec<_>>())
}

impl Lister<'_, '_> {
    fn visit(&mut self, dir: &mut ScannedDir) -> Result<()> {
        let here = InnerPath::new(&dir.path[..]);
        let is_in_ignored = here.as_ref().is_some_and(|here| self.ignored_dirs.contains(here));
        if let Some(reason) = dir.error.as_ref().filter(|_| !is_in_ignored) {
            let unreadable = || failed(self.source.dir, io::Error::other(reason.clone()));
            self.listing.unreadable.push(here.clone().ok_or_else(unreadable)?);
        }
        if !is_in_ignored && dir.entries.iter().any(|entry| entry.kind == ScannedKind::Git) {
            self.add_repository(here.as_ref())?;
        }
        let checkout = if is_in_ignored { None } else { self.checkouts.within(here.as_ref())? };
        let tracked = checkout.as_ref().map_or(Ok(&[][..]), |checkout| checkout.tracked())?;

        let mut found = Vec::with_capacity(dir.entries.len());
        for entry in dir.entries.drain(..) {
            let path = InnerPath::new(scanned_path(&dir.path, &entry.name));
            let path = path
                .filter(|_| dir.path.iter().filter(|byte| **byte == b'/').count() + 2 < MAX_DEPTH);
            let path = path.ok_or_else(|| too_deep(self.source, here.as_ref()))?;
            if entry.name == STAGING_NAME.as_bytes()
                || self.source.protected.contains(&path)
                || self.listing.git_dirs.contains(&path)
            {
                self.listing.skipped.push(path);
                continue;
            }
            let facts = self.facts(&path, &entry, tracked, is_in_ignored);
            found.push((path, entry, facts));
        }
        let is_open = |(_, entry, facts): &&mut (InnerPath, ScannedEntry, FileFacts)| {
            !facts.is_tracked && !facts.is_ignored && entry.kind != ScannedKind::Git
        };
        let (questions, answers): (Vec<_>, Vec<_>) = (found.iter_mut().filter(is_open))
            .map(|(path, entry, facts)| {
                ((&*path, entry.kind == ScannedKind::Directory), &mut facts.is_ignored)
            })
            .unzip();
        for (answer, is_ignored) in answers.into_iter().zip(self.checkouts.ignored(&questions)?) {
            *answer = is_ignored;
        }
        dir.entries = found
            .into_iter()
            .filter_map(|(path, entry, facts)| self.add(path, entry, facts, is_in_ignored))
            .collect();
        Ok(())
    }

    /// A directory counts as tracked if anything in it is.
    fn facts(
        &self,
        path: &InnerPath,
        entry: &ScannedEntry,
        tracked: &[InnerPath],
        is_ignored: bool,
    ) -> FileFacts {
        let is_dir = entry.kind == ScannedKind::Directory;
        let has_beneath = || {
            let prefix = [path.as_bytes(), b"/"].concat();
            let next = tracked.get(tracked.partition_point(|other| other.as_bytes() < &prefix[..]));
            next.is_some_and(|next| next.as_bytes().starts_with(&prefix))
        };
        FileFacts {
            is_tracked: tracked.binary_search(path).is_ok() || (is_dir && has_beneath()),
            is_in_baseline: self
                .baseline
                .record(path)
                .is_some_and(|record| record.stored.is_some()),
            is_included: !self.included.is_empty() && self.included.has(path, is_dir),
            is_ignored,
            filter: Filter::None,
            holds_a_token: false,
        }
    }

    /// Gives the entry back if it is a directory to enter.
    fn add(
        &mut self,
        path: InnerPath,
        mut entry: ScannedEntry,
        facts: FileFacts,
        is_in_ignored: bool,
    ) -> Option<ScannedEntry> {
        if !facts.is_ignored {
            self.listing.summary.add(path.as_bytes(), &entry);
        } else if !is_in_ignored {
            self.listing.skipped.push(path.clone());
        }
        match entry.kind {
            ScannedKind::Directory if facts.is_ignored => {
                self.ignored_dirs.insert(path);
                return self.enters_ignored.then_some(entry);
            }
            ScannedKind::Directory => {
                self.listing.dirs.push((path, entry.mode));
                return Some(entry);
            }
            ScannedKind::File | ScannedKind::Link if !facts.is_ignored || facts.is_included => {
                entry.name = Vec::new();
                self.listing.files.push(HostFile {
                    path,
                    entry,
                    admission: Admission::Ignored,
                    facts,
                });
            }
            _ => {}
        }
        None
    }

    fn add_repository(&mut self, top: Option<&InnerPath>) -> Result<()> {
        let Some(checkout) = self.checkouts.at(top)? else {
            let place = top.map_or(self.source.dir.into(), |top| self.source.path_of(top));
            let message =
                format!("{}/.git leads to no repository, and was not copied", place.display());
            self.listing.notices.push(Notice::skipped(message));
            return Ok(());
        };
        let within =
            checkout.repository.location.git_dirs().filter_map(|dir| self.source.inner(dir));
        self.listing.git_dirs.extend(within.filter(|dir| !dir.enters_git()));
        self.listing.watch(&checkout);
        self.listing.checkouts.push(checkout);
        Ok(())
    }
}

fn too_deep(source: &CopySource<'_>, dir: Option<&InnerPath>) -> Error {
    let dir = dir.map_or(source.dir.into(), |dir| source.path_of(dir));
    Error::new(
        ErrorKind::LimitExceeded,
        format!("a path in {} is over the limit of {MAX_DEPTH} names or 4 KiB", dir.display()),
        "have git ignore it",
    )
}
