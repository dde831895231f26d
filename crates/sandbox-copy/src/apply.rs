//! Writing a sandbox's changes into the user's directory, as the domain allows.

use std::collections::BTreeSet;

use sandbox_domain::ports::CopySource;
use sandbox_domain::working_copy::apply::{self, ApplyVerdict, SkipReason, UsersDirectory};
use sandbox_domain::working_copy::{Difference, VersionKind};
use sandbox_domain::{Notice, Result};

use crate::baseline::{Baseline, Entries, StoredFile};
use crate::compare::Comparison;
use crate::host_dir::HostDir;
use crate::host_path::failed;

pub struct Applied {
    /// For each difference, whether it was written or, in a dry run, would be.
    pub carried: Vec<bool>,
    pub notices: Vec<Notice>,
}

/// Finishes the record of an `apply` that was cut off: what it did write joins the baseline.
pub fn recover(source: &CopySource<'_>, baseline: &mut Baseline) -> Result<()> {
    if baseline.pending.is_empty() {
        return Ok(());
    }
    let (dir, mut written) = (HostDir::at(source.dir), Entries::new());
    for (path, stored) in &baseline.pending {
        dir.remove_staged(path);
        if dir.present(path)?.shows(stored.as_ref().map(|stored| &stored.version)) {
            written.push((path.clone(), stored.clone()));
        }
    }
    dir.sync(written.iter().map(|(path, _)| path))?;
    baseline.make_writable()?;
    baseline.commit_apply(written)
}

/// Writes the differences that the domain allows. If any is a conflict, it writes none.
pub fn apply(
    source: &CopySource<'_>,
    baseline: &mut Baseline,
    comparison: &Comparison,
    dry_run: bool,
) -> Result<Applied> {
    let (dir, differences) = (HostDir::at(source.dir), &comparison.differences);
    let verdicts = apply::judge(differences, &source.protected, &dir)?;
    let judged = |verdict: ApplyVerdict| -> Vec<&Difference> {
        let all = differences.iter().zip(&verdicts);
        all.filter(|(_, its)| **its == verdict).map(|(difference, _)| difference).collect()
    };
    let paths = |verdict| {
        judged(verdict).into_iter().map(|difference| &difference.path).collect::<Vec<_>>()
    };
    if verdicts.contains(&ApplyVerdict::Conflict) {
        return Err(apply::conflict(source.dir, &paths(ApplyVerdict::Conflict)));
    }
    let mut applied = Applied {
        carried: verdicts.iter().map(|verdict| *verdict == ApplyVerdict::Write).collect(),
        notices: SkipReason::ALL
            .into_iter()
            .filter_map(|why| why.notice(&paths(ApplyVerdict::LeaveOut(why))))
            .collect(),
    };
    applied.notices.extend(apply::rules_changed(&judged(ApplyVerdict::Write)));
    if dry_run || differences.is_empty() {
        return Ok(applied);
    }
    let mut carried = judged(ApplyVerdict::Write);
    // Deletions make room for the rest.
    carried.sort_by_key(|difference| difference.new.is_some());
    baseline.make_writable()?;
    let entries = comparison
        .store(baseline, carried.iter().copied().chain(judged(ApplyVerdict::AlreadyThere)))?;
    baseline.record_pending(&entries)?;
    for (difference, (_, stored)) in carried.iter().zip(&entries) {
        write_change(source, &dir, baseline, difference, stored.as_ref())
            .map_err(apply::cut_off)?;
    }
    // Were the baseline ahead of the directory after a power cut, the change would never be applied again.
    dir.sync(carried.iter().map(|difference| &difference.path)).map_err(apply::cut_off)?;
    baseline.commit_apply(entries).map_err(apply::cut_off).map(|()| applied)
}

fn write_change(
    source: &CopySource<'_>,
    dir: &HostDir<'_>,
    baseline: &Baseline,
    difference: &Difference,
    new: Option<&StoredFile>,
) -> Result<()> {
    let (path, place) = (&difference.path, source.path_of(&difference.path));
    // The user may have saved it just now, and a disk that ignores letter case may take two new names for one.
    match apply::compare(difference, &dir.present(path)?, &BTreeSet::new()) {
        ApplyVerdict::Write => {}
        ApplyVerdict::AlreadyThere => return Ok(()),
        _ => return Err(apply::changed_meanwhile(path)),
    }
    let Some(new) = new else { return dir.delete(path).map_err(|error| failed(&place, error)) };
    if let (VersionKind::Link, Some(holder)) = (new.version.kind, place.parent()) {
        source.ways.note_writable(holder)?;
    }
    dir.write(path, new.version.kind, baseline.content(new)).map_err(|error| failed(&place, error))
}
