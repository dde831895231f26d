//! Finding what a sandbox has changed since the baseline. All that its guest says is hostile.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;

use sandbox_domain::ports::CopySource;
use sandbox_domain::working_copy::apply::{self, SkipReason};
use sandbox_domain::working_copy::{Difference, FileVersion, InnerPath, Selection, VersionKind};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_fs::copy_and_digest;

use crate::baseline::{Baseline, Entries};
use crate::content::Content;
use crate::gitignore::{ComparisonBase, HostRules, SandboxRules};
use crate::sandbox_dir::{SandboxDir, bad_reply};
use crate::scan::{Fetched, Listed, ListedFile, fetch, scan};

/// The most memory for the paths that are new and not ignored, counting 100 bytes for each beside its path.
const MAX_NEW_PATHS_SIZE: usize = 48 << 20;
const MAX_CONTENT: u64 = 4 << 30;
/// How many `.gitignore` files in new directories count, and how large each may be.
const MAX_RULE_FILES: usize = 300;
const MAX_RULE_FILE_SIZE: u64 = 32 << 10;

pub struct Comparison {
    /// In the order of their paths.
    pub differences: Vec<Difference>,
    pub notices: Vec<Notice>,
    fetched: File,
    /// Where `fetched` has each path's new content. The others have the baseline's.
    offsets: BTreeMap<InnerPath, u64>,
    sandbox_rules: SandboxRules,
}

type Listing = BTreeMap<InnerPath, ListedFile>;

/// What has changed in the copy of the user's directory.
pub fn compare(
    source: &CopySource<'_>,
    baseline: &Baseline,
    selection: &Selection,
    copy: &SandboxDir<'_>,
) -> Result<Comparison> {
    compare_with(&mut HostRules::new(source)?, baseline, selection, copy)
}

/// What has changed from one sandbox's directory to another's, under the `.gitignore` files of the earlier.
pub fn compare_sandboxes(
    earlier: &SandboxDir<'_>,
    later: &SandboxDir<'_>,
    selection: &Selection,
) -> Result<(Baseline, Comparison)> {
    let mut baseline = Baseline::temporary()?;
    let mut all = compare_with(&mut SandboxRules::default(), &baseline, selection, earlier)?;
    let entries = all.store(&baseline, all.differences.iter())?;
    baseline.commit(entries)?;
    let comparison = compare_with(&mut all.sandbox_rules, &baseline, selection, later)?;
    Ok((baseline, comparison))
}

fn compare_with(
    base: &mut dyn ComparisonBase,
    baseline: &Baseline,
    selection: &Selection,
    copy: &SandboxDir<'_>,
) -> Result<Comparison> {
    let (mut listing, protected) = list(base, baseline, selection, copy)?;
    let sandbox_rules = rules_of_new_dirs(base, baseline, &listing, copy)?;
    listing.retain(|path, _| !sandbox_rules.ignore(path, false));
    selection.check_all_match(listing.keys().chain(baseline.files.keys()).chain(&protected))?;
    listing.retain(|path, _| selection.has(path));

    let old = |path: &InnerPath| baseline.files.get(path).map(|stored| stored.version.clone());
    let files = || listing.iter().filter(|(_, file)| file.target.is_none());
    let known = |path, file: &ListedFile| {
        let old = baseline.files.get(path);
        old.filter(|old| old.version.kind != VersionKind::Link && old.version.size == file.size)
    };
    check_size(files().filter(|(path, file)| known(path, file).is_none()))?;
    let wanted: Vec<_> = files().map(|(path, file)| (path, known(path, file))).collect();
    let (fetched, answers) = fetch(copy, &wanted, 2 * MAX_CONTENT)?;
    let mut answers = answers.into_iter();

    let difference = |path: &InnerPath, new, target| Difference {
        path: path.clone(),
        old: old(path),
        new,
        target,
    };
    let (mut offsets, mut differences) = (BTreeMap::new(), Vec::new());
    for (path, &ListedFile { kind, ref target, .. }) in &listing {
        let new = if let Some(target) = target {
            let (size, digest) =
                copy_and_digest(&target[..], &mut io::sink()).map_err(bad_reply)?;
            Some(FileVersion { kind, size, digest })
        } else {
            match answers.next() {
                None | Some(Fetched::Gone) => None,
                Some(Fetched::Same) => old(path).map(|old| FileVersion { kind, ..old }),
                Some(Fetched::Content { offset, size, digest }) => {
                    offsets.insert(path.clone(), offset);
                    Some(FileVersion { kind, size, digest })
                }
            }
        };
        if new != old(path) {
            differences.push(difference(path, new, target.clone()));
        }
    }
    let is_deleted = |path: &&InnerPath| {
        selection.has(path)
            && !listing.contains_key(path)
            && !apply::is_protected(path, base.protected())
    };
    differences
        .extend(baseline.files.keys().filter(is_deleted).map(|path| difference(path, None, None)));
    differences.sort_by(|a, b| a.path.cmp(&b.path));
    let mut protected: Vec<_> = protected.iter().filter(|path| selection.has(path)).collect();
    protected.sort();
    let mut notices = Vec::from_iter(SkipReason::Protected.notice(&protected));
    let mut deleted_and_ignored = Vec::new();
    for Difference { path, .. } in differences.iter().filter(|difference| difference.new.is_none())
    {
        if base.ignores(path, false)? {
            deleted_and_ignored.push(path);
        }
    }
    notices.extend(apply::may_have_moved(&deleted_and_ignored));
    Ok(Comparison { differences, notices, fetched, offsets, sandbox_rules })
}

/// All that is in the baseline or is not ignored, and apart from that the new paths that are protected.
fn list(
    base: &mut dyn ComparisonBase,
    baseline: &Baseline,
    selection: &Selection,
    copy: &SandboxDir<'_>,
) -> Result<(Listing, Vec<InnerPath>)> {
    let (mut listing, mut protected, mut spent) = (Listing::new(), Vec::new(), 0);
    scan(copy, |path, listed| {
        let file = match listed {
            Listed::File(file) => file,
            Listed::Unreadable(error) => {
                let has_compared = baseline.files.keys().any(|old| old.is_within(&path));
                let matters =
                    selection.touches(&path) && (has_compared || !base.ignores(&path, true)?);
                return if matters { Err(error) } else { Ok(()) };
            }
        };
        let is_new = !baseline.files.contains_key(&path);
        if is_new && (!selection.needs(&path) || base.ignores(&path, false)?) {
            return Ok(());
        }
        spent += file.target.as_ref().map_or(0, Vec::len)
            + if is_new { path.as_bytes().len() + 100 } else { 0 };
        if spent > MAX_NEW_PATHS_SIZE {
            return Err(over_limit("about 300,000 new files", &path));
        }
        if !apply::is_protected(&path, base.protected()) {
            listing.insert(path, file);
        } else if is_new {
            protected.push(path);
        }
        Ok(())
    })?;
    Ok((listing, protected))
}

/// Reads the sandbox's `.gitignore` files. They count only in its own new directories, so that it cannot hide a change to the user's.
fn rules_of_new_dirs(
    base: &dyn ComparisonBase,
    baseline: &Baseline,
    listing: &Listing,
    copy: &SandboxDir<'_>,
) -> Result<SandboxRules> {
    let mut rules = SandboxRules::default();
    let old_dirs: BTreeSet<InnerPath> = baseline.files.keys().flat_map(InnerPath::dirs).collect();
    let counts = |(path, file): &(&InnerPath, &ListedFile)| {
        let is_new = || match path.dirs().next_back() {
            Some(dir) => !old_dirs.contains(&dir) && !base.has(Some(&dir)),
            None => baseline.files.is_empty() && !base.has(None),
        };
        path.names().last() == Some(b".gitignore")
            && file.target.is_none()
            && file.size <= MAX_RULE_FILE_SIZE
            && is_new()
    };
    let files: Vec<_> =
        listing.iter().filter(counts).map(|(path, _)| (path, None)).take(MAX_RULE_FILES).collect();
    if files.is_empty() {
        return Ok(rules);
    }
    let (file, answers) = fetch(copy, &files, 2 * MAX_RULE_FILES as u64 * MAX_RULE_FILE_SIZE)?;
    for ((path, _), answer) in files.iter().zip(answers) {
        if let Fetched::Content { offset, size, .. } = answer {
            let text = Content::Range { file: &file, offset, size }.to_vec().map_err(bad_reply)?;
            rules.add(path.dirs().next_back(), &text);
        }
    }
    Ok(rules)
}

fn check_size<'a>(
    files: impl Iterator<Item = (&'a InnerPath, &'a ListedFile)> + Clone,
) -> Result<()> {
    let total = files.clone().fold(0, |total: u64, (_, file)| total.saturating_add(file.size));
    match files.max_by_key(|(_, file)| file.size) {
        Some((largest, _)) if total > MAX_CONTENT => Err(over_limit("4 GiB", largest)),
        _ => Ok(()),
    }
}

fn over_limit(limit: &str, example: &InnerPath) -> Error {
    Error::new(
        ErrorKind::LimitExceeded,
        format!("the changes are over the limit of {limit}; one is {example}"),
        "name the paths that you want, or add the others to the directory's .gitignore",
    )
}

impl Comparison {
    /// Puts their new contents into the baseline's store.
    pub(crate) fn store<'a>(
        &self,
        baseline: &Baseline,
        differences: impl Iterator<Item = &'a Difference>,
    ) -> Result<Entries> {
        let entry = |difference: &Difference| {
            let store =
                |new: &FileVersion| baseline.store(new.kind, self.after(baseline, difference));
            Ok((difference.path.clone(), difference.new.as_ref().map(store).transpose()?))
        };
        differences.map(entry).collect::<io::Result<_>>().map_err(|error| baseline.failed(error))
    }

    /// The new content of a difference.
    pub(crate) fn after<'a>(
        &'a self,
        baseline: &'a Baseline,
        difference: &'a Difference,
    ) -> Content<'a> {
        match (&difference.new, &difference.target, self.offsets.get(&difference.path)) {
            (None, ..) => Content::NONE,
            (_, Some(target), _) => Content::Bytes(target),
            (Some(new), _, Some(&offset)) => {
                Content::Range { file: &self.fetched, offset, size: new.size }
            }
            (Some(_), ..) => baseline.content_at(&difference.path),
        }
    }
}
