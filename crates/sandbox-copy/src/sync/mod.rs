//! Bringing the user's later changes into the copy.

mod history;

use std::collections::{BTreeMap, BTreeSet};

use sandbox_domain::Result;
use sandbox_domain::ports::{ChangeSet, CopySource};
use sandbox_domain::repository::config::Filter;
use sandbox_domain::working_copy::apply::is_protected;
use sandbox_domain::working_copy::incoming::Admission;
use sandbox_domain::working_copy::three_way::{self, Direction, Judge, Step, Verdict};
use sandbox_domain::working_copy::{Difference, VersionKind};

use crate::baseline::cache::{self, KnownFiles, LastSync};
use crate::baseline::{Baseline, NewRecord, Origin};
use crate::contents::Pool;
use crate::copy_in::{git_dir_of, stored_forms};
use crate::errors::{bad_reply, failed};
use crate::git::lfs;
use crate::host::checkouts::{Checkout, Checkouts};
use crate::host::dir::HostDir;
use crate::host::listing::{self, HostFile, HostListing, kind_of};
use crate::patch::Report;
use crate::sandbox::dir::{FileUpdate, SandboxDir};
use crate::sandbox::view::SandboxView;

pub fn sync(
    source: &CopySource<'_>,
    baseline: &mut Baseline,
    markers: bool,
    copy: &SandboxDir<'_>,
) -> Result<ChangeSet> {
    let last: LastSync = cache::load(&baseline.store, cache::OF_LAST_SYNC);
    if listing::is_as_at(&last, source, baseline)? {
        return Ok(ChangeSet::default());
    }
    baseline.load()?;
    let (mut checkouts, pool) = (Checkouts::new(source, true)?, Pool::default());
    let mut listing = HostListing::new(source, &mut checkouts, baseline, false)?;
    let differences = differences(source, &mut listing, &mut checkouts, baseline, &pool)?;

    let view =
        SandboxView::of(copy, differences.iter().map(|one| &one.path).collect(), baseline, &pool)?;
    let judge =
        Judge { direction: Direction::ToSandbox, markers, destination: &view, contents: &pool };
    let steps = judge.steps(differences, Ok)?;
    Direction::ToSandbox.check(&steps, markers, source.dir)?;
    let mut synced = Report::of_steps(&steps, &pool)?;
    if steps.iter().any(Step::moves_the_baseline) {
        let record = |step: &Step| NewRecord {
            path: step.difference.path.clone(),
            version: step.difference.new,
            origin: Origin::User,
            committed: None,
            result: step.write().map_or(view.version(&step.difference.path), |write| write.after),
        };
        let records = steps.iter().filter(|step| step.moves_the_baseline()).map(record);
        let pending = baseline.store_contents(records.collect(), &pool)?;
        baseline.begin(Direction::ToSandbox, pending)?;
        let mut write = || {
            copy.update(&updates(&steps, &view, &listing), &pool)?;
            baseline.settle(|_| Ok(true))
        };
        write().map_err(|error| Direction::ToSandbox.cut_off(error))?;
    }

    let mut is_whole = steps.iter().all(|step| step.verdict != Verdict::Conflict);
    for checkout in &listing.checkouts {
        let taken = history::take(source, checkout, &listing, &steps, baseline, copy);
        match taken.map_err(|error| Direction::ToSandbox.cut_off(error))? {
            history::Taken::All => {}
            history::Taken::Nothing(notice) => {
                is_whole &= notice.is_none();
                synced.notices.extend(notice);
            }
        }
        send_lfs_contents(checkout, &listing, &steps, copy, &pool)?;
    }
    synced.notices.extend(three_way::unmerged(&steps));
    let left_out = listing.left_out();
    let mut now = listing.into_last_sync(baseline, &left_out);
    now.summary = now.summary.filter(|_| is_whole);
    if now.reported != last.reported {
        synced.notices.extend(left_out);
    }
    cache::save(&mut baseline.store, cache::OF_LAST_SYNC, &now);
    Ok(synced)
}

/// Where the directory differs from the baseline. The contents of both sides are then in `pool`.
fn differences(
    source: &CopySource<'_>,
    listing: &mut HostListing,
    checkouts: &mut Checkouts<'_>,
    baseline: &mut Baseline,
    pool: &Pool,
) -> Result<Vec<Difference>> {
    let mut known: KnownFiles = cache::load(&baseline.store, cache::OF_HOST);
    let (stored_forms, dir) =
        (stored_forms(listing, checkouts, pool)?, HostDir::at(source.dir, pool));
    let mut differences = Vec::new();
    for HostFile { path, entry, admission, .. } in &listing.files {
        let unchanged = baseline.record(path).and_then(|record| record.version());
        let is_known = unchanged
            .is_some_and(|it| it.kind == kind_of(entry) && known.has(path.as_bytes(), entry, &it));
        let is_compared =
            *admission == Admission::StoredForm || (*admission == Admission::Content && !is_known);
        if !is_compared {
            continue;
        }
        let old = baseline.version(path, pool);
        let mut new = stored_forms.get(path).copied();
        if new.is_none() {
            let read =
                HostListing::unless_unreadable(&mut listing.unreadable, path, dir.read(path));
            new = read.map_err(|error| failed(&source.path_of(path), error))?.flatten();
            new.iter().for_each(|new| known.learn(path.as_bytes(), entry, new));
        }
        if new.is_some() && new != old {
            differences.push(Difference { path: path.clone(), old, new });
        }
    }
    let unseen: BTreeSet<_> = listing.unreadable.iter().chain(&listing.skipped).collect();
    for path in
        baseline.records().iter().filter(|it| it.stored.is_some()).map(|record| &record.path)
    {
        let is_gone = listing.file(path).is_none()
            && !unseen.contains(path)
            && !path.dirs().any(|dir| unseen.contains(&dir));
        if is_gone && !is_protected(path, &source.protected) {
            differences.push(Difference {
                path: path.clone(),
                old: baseline.version(path, pool),
                new: None,
            });
        }
    }
    known.save(&mut baseline.store, cache::OF_HOST);
    Ok(differences)
}

/// The writes of `steps`, with the deletions first.
fn updates(steps: &[Step], view: &SandboxView, listing: &HostListing) -> Vec<FileUpdate> {
    let update = |step: &Step| {
        let (path, write) = (&step.difference.path, step.write()?);
        let there = view.file(path);
        let replaced = there.filter(|entry| kind_of(entry) != VersionKind::Link);
        let mode =
            replaced.or(listing.file(path).map(|file| &file.entry)).map_or(0, |entry| entry.mode)
                | 0o400;
        let new = write.after.map(|after| (after, after.kind.mode_after(mode)));
        Some(FileUpdate { path: path.clone(), replaces: there.map(|entry| entry.fingerprint), new })
    };
    let mut updates: Vec<_> = steps.iter().filter_map(update).collect();
    updates.sort_by_key(|update| update.new.is_some());
    updates
}

/// Gives a repository's store the new contents of its files under Git LFS, so that git can put them back.
fn send_lfs_contents(
    checkout: &Checkout,
    listing: &HostListing,
    steps: &[Step],
    copy: &SandboxDir<'_>,
    pool: &Pool,
) -> Result<()> {
    let mut contents = BTreeMap::new();
    for Difference { path, new, .. } in steps.iter().map(|step| &step.difference) {
        if let Some(new) =
            new.filter(|_| listing.file(path).is_some_and(|file| file.facts.filter == Filter::Lfs))
            && checkout.tracked()?.binary_search(path).is_ok()
        {
            contents.insert(git_dir_of(checkout).join(lfs::path_of(&new)), new);
        }
    }
    if contents.is_empty() {
        return Ok(());
    }
    copy.unpack(|writer| {
        let sent = contents
            .iter()
            .try_for_each(|(path, it)| writer.content(path, it.size, pool.content(it)?));
        sent.map_err(bad_reply)
    })
}
