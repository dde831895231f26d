//! Bringing a sandbox's changes out: as a patch, into the user's directory, or onto a branch.

mod branch;
mod commits;
mod plan;
mod undo;
mod write;

use std::panic::resume_unwind;
use std::thread;

use sandbox_domain::Result;
use sandbox_domain::ports::{ChangeRequest, ChangeSet, CopySource, Goal, SourceKind};
use sandbox_domain::state::versioned;
use sandbox_domain::working_copy::Difference;
use sandbox_domain::working_copy::review::{self, Review};
use sandbox_domain::working_copy::three_way::{self, Direction, Step, Verdict, Write};
use sandbox_domain::working_copy::{SkipReason, apply};
use sandbox_fs::Durability;

use crate::baseline::store::Store;
use crate::baseline::{Baseline, NewRecord};
use crate::contents::Pool;
use crate::host::checkouts::Checkouts;
use crate::patch::Report;
use crate::sandbox::compare::{Comparer, Comparison};
use crate::sandbox::dir::SandboxDir;
use crate::sandbox::untouched::Untouched;
pub use branch::branch;
pub use commits::stray_commits;
pub use undo::{UndoLog, undo};

const REVIEW: &str = "review.json";
const REVIEW_FORMAT: u32 = 1;

/// What the sandbox has changed, and the user's repositories. With none, their directory is gone, and only the sandbox's rules count.
fn compare<'a>(
    source: &'a CopySource<'a>,
    baseline: &mut Baseline,
    request: &ChangeRequest,
    copy: &SandboxDir<'_>,
    pool: &Pool,
) -> Result<(Comparison, Option<Checkouts<'a>>)> {
    let (selection, excluded) = (&request.selection, &request.excluded);
    let (protected, untouched) = (&source.protected, &Untouched::default());
    let comparer = Comparer { copy, selection, excluded, protected, pool, untouched };
    let begun = comparer.begin(baseline)?;
    let mut checkouts =
        (source.kind != SourceKind::Gone).then(|| Checkouts::new(source, false)).transpose()?;
    let comparison = comparer.compare(begun, baseline, &mut |paths| match &mut checkouts {
        Some(checkouts) => checkouts.ignored(paths),
        None => Ok(vec![false; paths.len()]),
    });
    Ok((comparison?, checkouts))
}

/// Finds what `apply` would do, and does it if that is the goal.
pub fn changes(
    source: &CopySource<'_>,
    baseline: &mut Baseline,
    undo_log: &mut UndoLog,
    request: &ChangeRequest,
    copy: &SandboxDir<'_>,
) -> Result<ChangeSet> {
    let (pool, is_applying) = (Pool::default(), matches!(request.goal, Goal::Apply { .. }));
    let is_writing = request.goal == Goal::Apply { dry_run: false };
    let (compared, own_commits) = thread::scope(|scope| {
        let listing = is_applying.then(|| scope.spawn(|| commits::list_own(copy)));
        let compared = compare(source, baseline, request, copy, &pool);
        (compared, listing.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic))))
    });
    let (Comparison { differences, modes, repositories, mut notices, .. }, mut checkouts) =
        compared?;
    let review = baseline.store.document::<Review>(REVIEW, REVIEW_FORMAT)?;
    let unseen = review.as_ref().filter(|_| is_writing).map(|review| review.unseen(&differences));
    let new_review =
        (request.is_busy == Some(true)).then(|| Review::new(&request.selection, &differences));

    let mut found = if let Some(checkouts) = &mut checkouts {
        let plan = plan::Planner { source, baseline, request, pool: &pool }
            .plan(differences, checkouts)?;
        let submodules = commits::moved_submodules(checkouts, &repositories, baseline, copy)?;
        let mut report = Report::new(
            &pool,
            checkouts.top().is_some_and(|top| top.repository.config.uses_sha256()),
        );
        report.run_by_git = plan.run_by_git.clone();
        notices.extend(plan.notices.iter().cloned());
        notices.extend(commits::other_branch(checkouts, baseline)?);
        if let Some(own_commits) = own_commits {
            Direction::ToHost.check(&plan.steps, request.markers, source.dir)?;
            review::check(&plan.steps, &unseen.unwrap_or_default())?;
            notices.extend(
                apply::rules_changed(&plan.steps)
                    .into_iter()
                    .chain(three_way::unmerged(&plan.steps)),
            );
            notices.extend(commits::left_behind(checkouts, &submodules, own_commits)?);
        } else {
            report.submodules = submodules;
        }
        let shown: Vec<_> = plan.steps.iter().filter_map(|step| shown(step, is_applying)).collect();
        let mut found = report.describe(&shown, request.goal == Goal::Patch)?;
        let is_work = |step: &&Step| {
            matches!(step.verdict, Verdict::LeaveOut(SkipReason::Protected | SkipReason::Filtered))
        };
        found.left_out =
            plan.steps.iter().filter(is_work).map(|step| step.difference.path.clone()).collect();
        if is_writing {
            write::write(source, baseline, undo_log, &plan, &modes, &pool)?;
        }
        found
    } else {
        Report::new(&pool, false).describe(&differences, request.goal == Goal::Patch)?
    };

    match new_review {
        Some(new) if !is_writing => baseline.store.write(
            REVIEW,
            versioned::encode(REVIEW_FORMAT, &new),
            Durability::ContentSynced,
        )?,
        None if request.is_busy.is_some() && review.is_some() => baseline.store.delete(REVIEW)?,
        _ => {}
    }
    notices.extend(apply::run_unasked(&found.changes));
    found.notices = notices;
    Ok(found)
}

/// What a step does to the user's file. A `diff` also shows the sandbox's side of what cannot be written as it is.
fn shown(step: &Step, is_applying: bool) -> Option<Difference> {
    match step.verdict {
        Verdict::Write(Write { before, after, .. }) => {
            Some(Difference { path: step.difference.path.clone(), old: before, new: after })
        }
        Verdict::Conflict | Verdict::LeaveOut(SkipReason::OutwardLink) if !is_applying => {
            Some(step.difference.clone())
        }
        _ => None,
    }
}

/// What has changed from one sandbox's directory to another's.
pub fn compare_sandboxes(
    [earlier, later]: [&SandboxDir<'_>; 2],
    request: &ChangeRequest,
) -> Result<ChangeSet> {
    let (pool, mut baseline) = (Pool::default(), Baseline::create(Store::temporary())?);
    // The later is asked first, so that its guest scans while the earlier is read.
    let scan_both = || -> Result<_> {
        let [later, earlier] = [later, earlier]
            .map(|side| side.begin_scan(request.selection.mounted(), [].into_iter()));
        Ok([earlier?, later?])
    };
    let (untouched, [earlier_scan, later_scan]) = match Untouched::find(scan_both()?)? {
        Some(found) => found,
        None => (Untouched::default(), scan_both()?),
    };
    let comparer = |copy| Comparer {
        untouched: &untouched,
        copy,
        selection: &request.selection,
        excluded: &request.excluded,
        protected: &[],
        pool: &pool,
    };
    let all = comparer(earlier)
        .compare(earlier_scan.into(), &mut baseline, &mut |paths| Ok(vec![false; paths.len()]))?;
    let record = |Difference { path, new, .. }| NewRecord {
        path,
        version: new,
        origin: Default::default(),
        committed: None,
        result: new,
    };
    let stored =
        baseline.store_contents(all.differences.into_iter().map(record).collect(), &pool)?;
    baseline.commit(stored.into_iter().map(|pending| pending.record).collect())?;
    let mut earlier_rules = |paths: &[(&_, bool)]| {
        Ok(paths.iter().map(|(path, is_dir)| all.rules.ignore(path, *is_dir)).collect())
    };
    let comparison =
        comparer(later).compare(later_scan.into(), &mut baseline, &mut earlier_rules)?;
    let mut report = Report::new(&pool, commits::uses_sha256(later, &comparison.repositories)?);
    report.submodules = commits::moved_between([earlier, later], &comparison.repositories)?;
    let found = report.describe(&comparison.differences, request.goal == Goal::Patch)?;
    Ok(ChangeSet { notices: comparison.notices, ..found })
}
