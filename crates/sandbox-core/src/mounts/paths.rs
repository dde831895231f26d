//! Resolving the host's paths, and remembering where sandboxes could write.

use std::path::{Path, PathBuf};

use sandbox_domain::Result;
use sandbox_domain::mounts::binds::{Bind, BindRole};
use sandbox_domain::mounts::host_paths::{PathKind, PathTrace, PathUse, SafePath};
use sandbox_domain::mounts::layout::writable_sources;
use sandbox_domain::ports::{HostAccess, PathChecks};
use sandbox_domain::state::record::{CreationMetadata, Record};

use crate::context::Context;

/// Resolves an absolute path, and refuses it if a link that a sandbox could have made is unsafe for `purpose`.
pub fn safe_path(context: &Context, path: &Path, purpose: PathUse) -> Result<SafePath> {
    let mut traces = [context.host.trace(path)?];
    add_unnoted_dirs(context, &mut traces)?;
    traces[0].safe_path(purpose, context.host.state_dir())
}

pub fn trace_all<'p>(
    context: &Context,
    paths: impl IntoIterator<Item = &'p PathBuf>,
) -> Result<Vec<PathTrace>> {
    let mut traces =
        paths.into_iter().map(|path| context.host.trace(path)).collect::<Result<Vec<_>>>()?;
    add_unnoted_dirs(context, &mut traces).map(|()| traces)
}

/// Adds to `traces` the writable directories of sandboxes from release 0.1, which did not note them, from their records.
pub fn add_unnoted_dirs(context: &Context, traces: &mut [PathTrace]) -> Result<()> {
    if traces.iter().flat_map(|trace| &trace.links).all(|link| link.trusted) {
        return Ok(());
    }
    for (_, bytes) in context.host.all_records()? {
        let Ok(Some(record)) = Record::decode(&bytes) else { continue };
        for dir in unnoted_dirs(context, &record.metadata) {
            traces.iter_mut().for_each(|trace| trace.also_writable(&dir));
        }
    }
    Ok(())
}

/// The writable directories of a sandbox whose metadata lists no binds.
fn unnoted_dirs(context: &Context, metadata: &CreationMetadata) -> Vec<PathBuf> {
    let named =
        if metadata.binds.is_none() { writable_sources(&metadata.effective()) } else { Vec::new() };
    // One that cannot be followed today is taken as it is written.
    let real = |path: PathBuf| context.host.trace(&path).map_or(path, |trace| trace.real);
    named.into_iter().map(real).collect()
}

/// Notes the writable directories of a sandbox whose metadata lists no binds, before its record is deleted.
pub fn note_dirs_of(context: &Context, metadata: &CreationMetadata) -> Result<()> {
    unnoted_dirs(context, metadata).iter().try_for_each(|dir| context.host.note_writable(dir))
}

/// Notes the directories that these binds make writable, before they are mounted. The links to them must have been trusted first.
pub fn note_writable(context: &Context, binds: &[Bind]) -> Result<()> {
    let is_writable =
        |bind: &&Bind| bind.role == BindRole::Writable && bind.kind != Some(PathKind::File);
    binds.iter().filter(is_writable).try_for_each(|bind| context.host.note_writable(&bind.real))
}

/// Trusts the links that no sandbox could have made so far.
pub fn trust_links<'t>(
    context: &Context,
    traces: impl IntoIterator<Item = &'t PathTrace>,
) -> Result<()> {
    let links = traces.into_iter().flat_map(|trace| &trace.links);
    links
        .filter(|link| link.writable.is_none() && !link.trusted)
        .try_for_each(|link| context.host.note_trusted(link))
}

impl Context {
    /// Resolves the links in `path`. It fails if a sandbox could have made one.
    pub(crate) fn resolve_path(&self, path: &Path) -> Result<PathBuf> {
        Ok(safe_path(self, path, PathUse::Mount)?.as_path().into())
    }

    pub(crate) fn access(&self) -> HostAccess<'_> {
        HostAccess { caller: &self.call.caller, ways: self }
    }
}

impl PathChecks for Context {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        self.resolve_path(path)
    }

    fn could_be_written(&self, path: &Path) -> Result<bool> {
        Ok(!self.host.change_times(path)?.is_empty())
    }

    fn note_writable(&self, dir: &Path) -> Result<()> {
        self.host.note_writable(dir)
    }
}
