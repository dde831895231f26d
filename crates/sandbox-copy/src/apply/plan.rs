//! Gathering the facts by which the domain says what `apply` does with each of a sandbox's changes.

use std::collections::{BTreeMap, BTreeSet};

use sandbox_domain::ports::{ChangeRequest, CopySource};
use sandbox_domain::repository::config::Filter;
use sandbox_domain::repository::guard::Guard;
use sandbox_domain::working_copy::three_way::{
    Destination, Direction, Judge, Step, Verdict, Write,
};
use sandbox_domain::working_copy::{
    Contents, Difference, FileVersion, InnerPath, VersionKind, uncommitted,
};
use sandbox_domain::working_copy::{SkipReason, apply};
use sandbox_domain::{Notice, Result};

use crate::baseline::{Baseline, Origin};
use crate::contents::Pool;
use crate::git::lfs;
use crate::host::checkouts::Checkouts;
use crate::host::dir::HostDir;
use crate::host::guard::Disk;
use crate::host::stored_forms::Committed;
use crate::patterns::Patterns;

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The paths where the user's uncommitted work was kept, each with its committed version.
    pub held_back: BTreeMap<InnerPath, Option<FileVersion>>,
    /// The paths that are written and have nothing uncommitted of the user's.
    pub sandboxs_alone: BTreeSet<InnerPath>,
    /// The files that the user's git runs.
    pub run_by_git: BTreeSet<InnerPath>,
    pub notices: Vec<Notice>,
}

pub struct Planner<'a> {
    pub source: &'a CopySource<'a>,
    pub baseline: &'a Baseline,
    pub request: &'a ChangeRequest,
    pub pool: &'a Pool,
}

impl Planner<'_> {
    pub fn plan(
        &self,
        differences: Vec<Difference>,
        checkouts: &mut Checkouts<'_>,
    ) -> Result<Plan> {
        let filters = checkouts.filters(differences.iter().map(|one| &one.path))?;
        let differences = self.real_changes(differences, &filters, checkouts)?;
        // For the others, the baseline says what is the user's own.
        let may_be_users = |path: &&InnerPath| {
            self.baseline
                .record(path)
                .is_none_or(|it| matches!(it.origin, Origin::User | Origin::Both))
        };
        let paths = differences.iter().map(|one| &one.path).filter(may_be_users);
        let committed = Committed::at(checkouts, paths)?;
        let arrivals: BTreeSet<_> = differences
            .iter()
            .filter(|one| one.old.is_none())
            .filter_map(|one| one.new)
            .filter(|new| new.size > 0)
            .map(|new| new.digest)
            .collect();
        let (dir, disk) = (
            HostDir::at(self.source.dir, self.pool),
            Disk { host: self.source.host, known: checkouts.top().cloned() },
        );
        let (mut guard, mut plan) = (Guard::new(&disk), Plan::default());
        let judge = Judge {
            direction: Direction::ToHost,
            markers: self.request.markers,
            destination: &dir,
            contents: self.pool,
        };
        let amend = |mut step: Step| {
            if step.verdict != Verdict::AlreadyThere {
                let filter = filters.get(&step.difference.path).copied().unwrap_or_default();
                step.verdict = self
                    .guarded(&step, &mut guard, &mut plan)?
                    .or(self.filtered(&step, filter, &dir)?)
                    .unwrap_or(step.verdict);
            }
            let is_moved = |write: Write| {
                write.after.is_none()
                    && write.before.is_some_and(|it| arrivals.contains(&it.digest))
            };
            if step.write().is_some_and(|write| !is_moved(write)) {
                self.keep_uncommitted(&mut step, &committed, checkouts, &mut plan)?;
            }
            Ok(step)
        };
        let mut steps = judge.steps(differences, amend)?;

        steps.iter_mut().try_for_each(|step| step.note_markers_of_sync(self.pool))?;

        let mut targets = BTreeMap::new();
        for step in &steps {
            if let Some(link) =
                step.write().and_then(|write| write.after).filter(|it| it.kind == VersionKind::Link)
            {
                targets.insert(
                    step.difference.path.clone(),
                    self.pool.text(&link)?.unwrap_or_default(),
                );
            }
        }
        apply::leave_out_outward_links(&mut steps, &targets, &|path| dir.link_at(path));
        if let Some(top) = checkouts.top().filter(|_| !steps.is_empty()) {
            let programs = top.repository.programs(self.source.host.caller.home.as_deref());
            plan.run_by_git.extend(
                programs
                    .iter()
                    .filter_map(|program| self.source.inner(&program.canonicalize().ok()?)),
            );
        }
        plan.notices = apply::left_out(&steps);
        plan.notices.extend(uncommitted::notice(&plan.held_back.keys().collect::<Vec<_>>()));
        Ok(Plan { steps, ..plan })
    }

    /// Drops what is no change to the user: a mode that their git takes no note of, and a file that only went in.
    fn real_changes(
        &self,
        differences: Vec<Difference>,
        filters: &BTreeMap<InnerPath, Filter>,
        checkouts: &mut Checkouts<'_>,
    ) -> Result<Vec<Difference>> {
        let (included, mut real) =
            (Patterns::new("copy_include", &self.source.included)?, Vec::new());
        for mut difference in differences {
            let Difference { path, old, new } = &mut difference;
            if let (Some(old), Some(new)) = (&old, new.as_mut())
                && ![old.kind, new.kind].contains(&VersionKind::Link)
                && checkouts
                    .holding(path)?
                    .is_some_and(|it| it.repository.config.is_off("core.filemode"))
            {
                new.kind = old.kind;
            }
            let is_one_way = old.is_none()
                && filters.get(path).is_some_and(|it| *it != Filter::Lfs)
                && included.has(path, false);
            if old != new && !is_one_way {
                real.push(difference);
            }
        }
        Ok(real)
    }

    fn is_named(&self, path: &InnerPath) -> bool {
        self.request.selection.named().contains(path)
    }

    fn guarded(
        &self,
        step: &Step,
        guard: &mut Guard<'_>,
        plan: &mut Plan,
    ) -> Result<Option<Verdict>> {
        let Difference { path, new, .. } = &step.difference;
        let place = self.source.path_of(path);
        let is_gits = guard.is_gits(&place, false)?;
        if is_gits {
            plan.run_by_git.insert(path.clone());
        }
        let is_admitted = if new.is_some() {
            guard.admits(&place, false, self.is_named(path))?
        } else {
            !is_gits || self.is_named(path)
        };
        Ok((!is_admitted).then_some(Verdict::LeaveOut(SkipReason::Protected)))
    }

    /// The verdict for a file whose form in the sandbox is not fit to be the user's file.
    fn filtered(&self, step: &Step, filter: Filter, dir: &HostDir<'_>) -> Result<Option<Verdict>> {
        let Difference { path, new, .. } = &step.difference;
        let before = || Ok::<_, sandbox_domain::Error>(dir.present(path)?.version());
        if filter == Filter::Smudged {
            let write = Write { before: before()?, after: *new, has_markers: false };
            return Ok(Some(if self.is_named(path) {
                Verdict::Write(write)
            } else {
                Verdict::LeaveOut(SkipReason::Filtered)
            }));
        }
        let pointer =
            new.filter(|_| filter == Filter::Lfs).map(|new| lfs::pointer_in(&new, self.pool));
        let Some(pointer) = pointer.transpose()?.flatten() else { return Ok(None) };
        Ok(match before()? {
            Some(before) if lfs::pointer_to(&before) == pointer => Some(Verdict::AlreadyThere),
            Some(before) if lfs::pointer_in(&before, self.pool)?.is_some() => None,
            _ => Some(Verdict::LeaveOut(SkipReason::LfsPointer)),
        })
    }

    fn keep_uncommitted(
        &self,
        step: &mut Step,
        committed: &Committed,
        checkouts: &mut Checkouts<'_>,
        plan: &mut Plan,
    ) -> Result<()> {
        let (path, Some(write)) = (step.difference.path.clone(), step.write()) else {
            return Ok(());
        };
        let Some(checkout) = checkouts.holding(&path)? else { return Ok(()) };
        let committed = match self.baseline.record(&path).map(|record| &record.origin) {
            Some(Origin::Sandbox) => write.before,
            Some(Origin::HeldBack(pinned)) => {
                pinned.map(|stored| self.pool.note(&self.baseline.objects, &stored))
            }
            _ => committed.version(&checkout, &path, [write.before, write.after], self.pool)?,
        };
        if committed == write.before {
            plan.sandboxs_alone.insert(path);
        } else if !self.is_named(&path) && uncommitted::keep(step, committed, self.pool)? {
            plan.held_back.insert(path, committed);
        }
        Ok(())
    }
}
