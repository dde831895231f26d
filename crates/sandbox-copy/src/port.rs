//! This crate as the core's port for working copies.

use std::path::Path;

use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::ports::{
    self, ChangeRequest, ChangeSet, CopySource, SourceKind, WhichBaseline, WorkingCopies,
};
use sandbox_domain::repository::refs::RefName;
use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::working_copy::marker::{CopyMarker, MARKER};
use sandbox_domain::working_copy::three_way::{Destination, Direction};
use sandbox_domain::{Notice, Result};
use sandbox_fs::{Durability, unless_absent, write_atomic};

use crate::apply::{self, UndoLog};
use crate::baseline::Baseline;
use crate::baseline::store::Store;
use crate::contents::Pool;
use crate::errors::failed;
use crate::host::checkouts::Checkouts;
use crate::host::dir::HostDir;
use crate::sandbox::dir::{Guest, SandboxDir};
use crate::sandbox::view::SandboxView;

/// Working copies whose markers and baselines are on the host's disk.
pub struct DiskCopies;

fn workspace(guest: &Guest) -> SandboxDir<'_> {
    SandboxDir { guest, dir: WORKSPACE }
}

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
        let (baseline, undo_log) = match which {
            WhichBaseline::New(dir) => (Baseline::create(Store::at(dir)), Store::at(dir)),
            WhichBaseline::Stored(dir) => (Baseline::open(Store::at(dir)), Store::at(dir)),
            WhichBaseline::Temporary => (Baseline::create(Store::temporary()), Store::temporary()),
            WhichBaseline::Borrowed(dir) => {
                (Baseline::open(Store::borrowed(dir)), Store::temporary())
            }
        };
        Ok(Box::new(OpenCopy { baseline: baseline?, undo_log: UndoLog::new(undo_log) }))
    }

    fn workspace_names(&self, guest: &Guest) -> Result<Vec<String>> {
        workspace(guest).names()
    }

    fn clear_workspace(&self, guest: &Guest) -> Result<()> {
        let mut names = Vec::new();
        workspace(guest).scan(&[], |dir| {
            if dir.path.is_empty() {
                names.extend(dir.entries.into_iter().map(|entry| entry.name));
            }
            Ok(())
        })?;
        workspace(guest).remove(names)
    }

    fn compare_sandboxes(
        &self,
        sandboxes: [&Guest; 2],
        dir: &str,
        request: &ChangeRequest,
    ) -> Result<ChangeSet> {
        apply::compare_sandboxes(
            sandboxes.map(|guest| SandboxDir { guest, dir }).each_ref(),
            request,
        )
    }
}

struct OpenCopy {
    baseline: Baseline,
    undo_log: UndoLog,
}

impl OpenCopy {
    /// Finishes the record of an `apply` or a `sync` that was cut off: what it did write joins the baseline.
    fn recover(&mut self, source: &CopySource<'_>, guest: &Guest) -> Result<()> {
        if self.baseline.pending().is_some() {
            self.baseline.load()?;
        }
        let Some((direction, pending)) = self.baseline.pending() else { return Ok(()) };
        let (pool, paths) = (Pool::default(), pending.iter().map(|pending| &pending.record.path));
        let destination: Box<dyn Destination> = match direction {
            Direction::ToSandbox => Box::new(SandboxView::of(
                &workspace(guest),
                paths.collect(),
                &self.baseline,
                &pool,
            )?),
            // Only the directory that was being written can tell.
            Direction::ToHost if source.kind != SourceKind::Original => return Ok(()),
            Direction::ToHost => {
                let dir = HostDir::at(source.dir, &pool);
                paths.clone().for_each(|path| dir.remove_staged(path));
                dir.sync(paths)?;
                Box::new(dir)
            }
        };
        self.baseline.settle(|it| Ok(destination.present(&it.record.path)?.version() == it.result))
    }
}

impl ports::Baseline<Guest> for OpenCopy {
    fn copy_in(
        &mut self,
        source: &CopySource<'_>,
        guest: &Guest,
    ) -> Result<(Vec<Notice>, Vec<InnerPath>)> {
        crate::copy_in::copy_in(source, &mut self.baseline, &workspace(guest))
    }

    fn sync(&mut self, source: &CopySource<'_>, markers: bool, guest: &Guest) -> Result<ChangeSet> {
        self.recover(source, guest)?;
        crate::sync::sync(source, &mut self.baseline, markers, &workspace(guest))
    }

    fn changes(
        &mut self,
        source: &CopySource<'_>,
        request: &ChangeRequest,
        guest: &Guest,
    ) -> Result<ChangeSet> {
        self.recover(source, guest)?;
        apply::changes(source, &mut self.baseline, &mut self.undo_log, request, &workspace(guest))
    }

    fn undo(&mut self, source: &CopySource<'_>, dry_run: bool, guest: &Guest) -> Result<ChangeSet> {
        self.recover(source, guest)?;
        apply::undo(source, &mut self.baseline, &mut self.undo_log, dry_run)
    }

    fn branch(
        &mut self,
        source: &CopySource<'_>,
        name: &RefName,
        request: &ChangeRequest,
        guest: &Guest,
    ) -> Result<ChangeSet> {
        self.recover(source, guest)?;
        apply::branch(source, &mut self.baseline, name, request, &workspace(guest))
    }

    fn stray_commits(&mut self, source: &CopySource<'_>, guest: &Guest) -> Result<u64> {
        let mut checkouts =
            (source.kind != SourceKind::Gone).then(|| Checkouts::new(source, false)).transpose()?;
        apply::stray_commits(checkouts.as_mut(), &workspace(guest))
    }
}
