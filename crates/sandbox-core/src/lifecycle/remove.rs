//! Stopping and removing a task's sandbox, and its volumes.

use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use sandbox_domain::Result;
use sandbox_domain::lifecycle::reap::origin;
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::ports::Engine;
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox, Record};

use super::find::{self, Located};
use crate::context::Context;
use crate::logging;
use crate::mounts::paths;
use crate::network::rule_store;
use crate::runtime::select;
use crate::services;
use crate::snapshot::store::release_image;
use crate::state::lock::TaskLock;
use crate::state::locked_task::LockedTask;
use crate::state::records::{self, unless_disk_is_full};
use crate::working_copy::provide;

/// A task that has just lost its sandbox and its record, and is still locked.
pub struct Removed {
    pub lock: TaskLock,
    pub engine: Arc<dyn Engine>,
    /// Whether it had a sandbox.
    pub any: bool,
    /// The record of its last sandbox that left anything, if that was seen just now.
    pub last: Option<Record>,
}

pub async fn stop_and_remove(engine: &dyn Engine, id: &str) -> Result<()> {
    // The stop is a courtesy to the processes. The removal is what counts.
    if let Err(error) = engine.stop(id).await {
        tracing::debug!(%error, "removing a sandbox that did not stop");
    }
    engine.remove(id, true).await.map(drop)
}

/// Removes a successor on trial. One that was being given a snapshot's files is stopped first, so that it can delete them.
pub async fn remove_trial(engine: &dyn Engine, successor: &ManagedSandbox) -> Result<()> {
    if successor.metadata.origin.is_some() {
        return stop_and_remove(engine, &successor.instance.id).await;
    }
    engine.remove(&successor.instance.id, true).await.map(drop)
}

/// Removes the snapshot image that a removed sandbox ran on, if nothing else needs it.
pub async fn release_root(context: &Context, engine: &dyn Engine, metadata: &CreationMetadata) {
    if let Some(root) = metadata.saved_root()
        && let Err(error) = release_image(context, engine, &root.image, false).await
    {
        tracing::debug!(%error, "a snapshot's image is left to the reaper");
    }
}

/// Stops the task's long-lived sandbox, and its sidecars. False if it has none.
pub async fn stop_task(context: &Context) -> Result<bool> {
    let task = find::lock_task(context).await?;
    let mut any = false;
    for sandbox in task.found.iter().filter(|sandbox| !sandbox.metadata.private) {
        logging::note_sandbox(sandbox.metadata.runtime, &sandbox.instance.id);
        task.engine.stop(&sandbox.instance.id).await?;
        any = true;
    }
    if let Some(record) = &task.record {
        let sidecars = services::sidecars(context, &record.metadata)?;
        join_all(sidecars.iter().map(stop_sidecar))
            .await
            .into_iter()
            .try_for_each(|stopped| stopped.map(drop))?;
    }
    Ok(any)
}

/// It leads back to [`stop_task`], so its future needs a type that can be named.
fn stop_sidecar(sidecar: &Context) -> BoxFuture<'_, Result<bool>> {
    Box::pin(stop_task(sidecar))
}

pub fn remove_sidecar(sidecar: &Context) -> BoxFuture<'_, Result<()>> {
    Box::pin(async { remove_task(sidecar, Removal::KeepDirectories).await.map(drop) })
}

/// Removes the sandboxes that `removal` covers, and the task's records and rules. Its durable directories stay.
pub async fn remove_task(context: &Context, removal: Removal) -> Result<Removed> {
    let LockedTask { engine, record: mut last, mut found, lock, .. } =
        find::lock_task(context).await?;
    if removal == Removal::Purge {
        found = find::all_sandboxes(context, &*engine).await?;
    }
    let recorded = last.iter().map(|record| &record.metadata);
    for metadata in found.iter().map(|sandbox| &sandbox.metadata).chain(recorded) {
        unless_disk_is_full(paths::note_dirs_of(context, metadata))?;
    }
    let mut any = false;
    for sandbox in found.iter().filter(|sandbox| removal.takes(sandbox)) {
        logging::note_sandbox(sandbox.metadata.runtime, &sandbox.instance.id);
        stop_and_remove(&*engine, &sandbox.instance.id).await?;
        release_root(context, &*engine, &sandbox.metadata).await;
        last = Some(records::without_boot(&sandbox.metadata, &*engine));
        any = true;
    }
    if !any && let Some(processes) = engine.processes() {
        any = processes.remove_unlisted(&context.identity.name()).await?;
    }
    if let Some(last) = &last {
        let sidecars = services::sidecars(context, &last.metadata)?;
        join_all(sidecars.iter().map(remove_sidecar)).await.into_iter().collect::<Result<()>>()?;
        services::remove_shared(context, &*engine, &last.metadata, true).await?;
    }
    if last.as_ref().is_some_and(|last| !last.metadata.effective().persistent) {
        delete_baseline(context).await?;
    }
    // It may have snapshots, though it had no durable directories.
    let dir = context.task_dir();
    let has_dir = context.host.identify(&dir)?.is_some();
    let has_volumes =
        |metadata: &CreationMetadata| !metadata.is_sidecar() && !metadata.shared().1.is_empty();
    let last = last.filter(|last| {
        has_dir || last.metadata.effective().persistent || has_volumes(&last.metadata)
    });
    if last.is_some() {
        records::save_tombstone(context, &lock, last.as_ref()).await?;
    }
    rule_store::save(context, &lock, &*engine, None).await?;
    records::save_on_engine(context, &lock, &*engine, None).await?;
    records::save_local(context, &lock, None).await?;
    records::delete_state(context, &lock)?;
    Ok(Removed { lock, engine, any, last })
}

/// Deletes the working copy's baseline if its workspace is gone.
async fn delete_baseline(context: &Context) -> Result<()> {
    let (host, store) = (&context.host, provide::store(context));
    let dir = context.task_dir();
    if host.identify(&store)?.is_some() && host.identify(&dir.join("workspace"))?.is_none() {
        host.delete_dir(&store).await?;
        host.delete_if_empty(&dir);
    }
    Ok(())
}

/// Removes the task's durable volumes on `engine`, and those that its images left there.
pub async fn purge_volumes(context: &Context, _: &TaskLock, engine: &dyn Engine) -> Result<()> {
    let Some(volumes) = engine.volumes() else { return Ok(()) };
    let identity = context.identity_on(engine);
    volumes.purge(&identity.name()).await?;
    for volume in volumes.orphans(&identity.selector()).await? {
        if origin(&volume, &identity).is_some_and(|metadata| {
            metadata.profile == identity.profile && metadata.task == identity.task
        }) {
            volumes.remove_orphan(&volume.name).await?;
        }
    }
    Ok(())
}

/// Removes the volumes that hold the git directories of a sandbox that is gone.
pub async fn remove_git_volumes(context: &Context, record: &Record) -> Result<()> {
    for name in record.metadata.repositories.iter().filter_map(|it| it.volume.as_ref()) {
        if let Some(volumes) = select::recorded_engine(context, record).await?.volumes() {
            volumes.remove_orphan(name).await?;
        }
    }
    Ok(())
}

pub async fn remove_private(context: &Context, located: &Located) -> Result<()> {
    let Located { engine, sandbox } = located;
    stop_and_remove(&**engine, &sandbox.instance.id).await?;
    release_root(context, &**engine, &sandbox.metadata).await;
    Ok(())
}
