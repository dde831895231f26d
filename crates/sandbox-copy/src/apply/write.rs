//! Carrying out a plan in the user's directory, so that it can be undone, and finished if it is cut off.

use std::collections::BTreeMap;

use sandbox_domain::Result;
use sandbox_domain::ports::{CopySource, SourceKind};
use sandbox_domain::working_copy::three_way::{Destination, Direction, Step};
use sandbox_domain::working_copy::{InnerPath, VersionKind};

use super::plan::Plan;
use super::undo::UndoLog;
use crate::baseline::{Baseline, NewRecord, Origin};
use crate::contents::Pool;
use crate::host::dir::{FileWrite, HostDir};

/// `modes` has the sandbox's modes of the new files and directories.
pub fn write(
    source: &CopySource<'_>,
    baseline: &mut Baseline,
    undo_log: &mut UndoLog,
    plan: &Plan,
    modes: &BTreeMap<InnerPath, u32>,
    pool: &Pool,
) -> Result<()> {
    let dir = HostDir::at(source.dir, pool);
    let mut writes = Vec::new();
    for (path, write) in
        plan.steps.iter().filter_map(|step| Some((&step.difference.path, step.write()?)))
    {
        writes.push(FileWrite { path, before: write.before, after: write.after, mode: None });
        if let (Some(VersionKind::Link), Some(holder)) =
            (write.after.map(|it| it.kind), source.path_of(path).parent())
        {
            source.host.ways.note_writable(holder)?;
        }
    }
    let mut records = Vec::new();
    for step in plan.steps.iter().filter(|_| source.kind == SourceKind::Original) {
        records.extend(record_after(step, plan, baseline, &dir)?);
    }
    if !writes.is_empty() {
        undo_log.begin(source, &plan.steps, baseline, &dir, pool)?;
    }
    if !records.is_empty() {
        let pending = baseline.store_contents(records, pool)?;
        baseline.begin(Direction::ToHost, pending)?;
    }
    let mut finish = || {
        dir.write_all(&mut writes, modes)?;
        if baseline.pending().is_some() {
            baseline.settle(|_| Ok(true))?;
        }
        if writes.is_empty() { Ok(()) } else { undo_log.finish() }
    };
    finish().map_err(|error| Direction::ToHost.cut_off(error))
}

/// What the baseline is to have for a step's path, if that changes.
fn record_after(
    step: &Step,
    plan: &Plan,
    baseline: &Baseline,
    dir: &HostDir<'_>,
) -> Result<Option<NewRecord>> {
    let path = &step.difference.path;
    let old = baseline.record(path).map(|record| record.origin.clone()).unwrap_or_default();
    let held_back = plan.held_back.get(path).copied();
    let (version, origin) = match held_back {
        Some(_) if step.write().is_some() => {
            (step.difference.new, Origin::HeldBack(Box::default()))
        }
        Some(_) if !matches!(old, Origin::HeldBack(_)) => {
            (step.difference.old, Origin::HeldBack(Box::default()))
        }
        _ if !step.moves_the_baseline() => return Ok(None),
        _ if plan.sandboxs_alone.contains(path) || old == Origin::Sandbox => {
            (step.difference.new, Origin::Sandbox)
        }
        _ => (step.difference.new, Origin::Both),
    };
    let result = step
        .write()
        .map_or_else(|| dir.present(path).map(|it| it.version()), |write| Ok(write.after))?;
    Ok(Some(NewRecord {
        path: path.clone(),
        version,
        origin,
        committed: held_back.flatten(),
        result,
    }))
}
