//! This crate as the core's port for working copies.

use std::io::{BufWriter, Seek};
use std::path::Path;

use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::ports::{self, ChangeSet, CopySource, Goal, WhichBaseline, WorkingCopies};
use sandbox_domain::working_copy::marker::{CopyMarker, MARKER};
use sandbox_domain::working_copy::{Difference, InnerPath, Selection};
use sandbox_domain::{Notice, Result};
use sandbox_fs::{Durability, unless_absent, write_atomic};

use crate::host_path::failed;
use crate::{Baseline, Comparison, SandboxDir};

type Guest = dyn sandbox_protocol::blocking::BlockingGuest;

/// Working copies whose markers and baselines are on the host's disk.
pub struct DiskCopies;

impl WorkingCopies<Guest> for DiskCopies {
    fn load_marker(&self, store: &Path) -> Result<Option<CopyMarker>> {
        let path = store.join(MARKER);
        let bytes = unless_absent(std::fs::read(&path)).map_err(|error| failed(&path, error))?;
        bytes.map_or(Ok(None), |bytes| CopyMarker::decode(&bytes))
    }

    fn save_marker(&self, store: &Path, marker: &CopyMarker) -> Result<()> {
        let path = store.join(MARKER);
        write_atomic(&path, &marker.encode(), Durability::Synced)
            .map_err(|error| failed(&path, error))
    }

    fn baseline(&self, which: WhichBaseline<'_>) -> Result<Box<dyn ports::Baseline<Guest>>> {
        Ok(Box::new(match which {
            WhichBaseline::New(store) => Baseline::create(store),
            WhichBaseline::Temporary => Baseline::temporary(),
            WhichBaseline::Stored(store) => Baseline::open(store),
            WhichBaseline::Borrowed(store) => Baseline::borrow(store),
        }?))
    }

    fn workspace_names(&self, guest: &Guest) -> Result<Vec<String>> {
        SandboxDir { guest, dir: WORKSPACE }.names()
    }

    fn delete_in_workspace(&self, guest: &Guest, name: &str) -> Result<()> {
        SandboxDir { guest, dir: WORKSPACE }.remove(name)
    }

    fn compare_sandboxes(
        &self,
        sandboxes: [&Guest; 2],
        dir: &str,
        selection: &Selection,
        goal: Goal,
    ) -> Result<ChangeSet> {
        let [earlier, later] = sandboxes.map(|guest| SandboxDir { guest, dir });
        let (baseline, comparison) = crate::compare_sandboxes(&earlier, &later, selection)?;
        describe(&baseline, &comparison, goal)
    }
}

impl ports::Baseline<Guest> for Baseline {
    fn copy_in(
        &mut self,
        source: &CopySource<'_>,
        include: &[String],
        guest: &Guest,
    ) -> Result<(Vec<Notice>, Vec<InnerPath>)> {
        crate::send(source, include, self, &SandboxDir { guest, dir: WORKSPACE })
    }

    fn changes(
        &mut self,
        source: &CopySource<'_>,
        selection: &Selection,
        goal: Goal,
        guest: &Guest,
    ) -> Result<ChangeSet> {
        crate::recover(source, self)?;
        let comparison =
            crate::compare(source, self, selection, &SandboxDir { guest, dir: WORKSPACE })?;
        let mut found = describe(self, &comparison, goal)?;
        if let Goal::Apply { dry_run } = goal {
            let applied = crate::apply(source, self, &comparison, dry_run)?;
            let mut written = applied.carried.into_iter();
            found.changes.retain(|_| written.next() == Some(true));
            found.notices.extend(applied.notices);
        }
        Ok(found)
    }
}

/// Counts each difference's lines and, if that is the goal, writes the patch to a temporary file.
fn describe(baseline: &Baseline, comparison: &Comparison, goal: Goal) -> Result<ChangeSet> {
    let count = |difference: &Difference| {
        Ok((difference.clone(), crate::count_lines(comparison, baseline, difference)?))
    };
    let changes = comparison.differences.iter().map(count).collect::<Result<_>>()?;
    let mut found = ChangeSet { changes, patch: None, notices: comparison.notices.clone() };
    if goal == Goal::Patch {
        let write = || {
            let mut patch = tempfile::tempfile()?;
            crate::write_patch(comparison, baseline, &mut BufWriter::new(&patch))?;
            patch.rewind().map(|()| patch)
        };
        found.patch = Some(Box::new(write().map_err(|error| {
            failed(&std::env::temp_dir(), error).within("cannot write the patch")
        })?));
    }
    Ok(found)
}
