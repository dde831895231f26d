//! The reaper's share of snapshots: what a save, a rollback or a fork left when its caller died.

use sandbox_domain::lifecycle::reap::ReapPolicy;
use sandbox_domain::ports::{Access, Engine};
use sandbox_domain::runtime::instance::State;
use sandbox_domain::snapshot::catalogue::{PendingChange, store_of};
use sandbox_domain::state::identity::Identity;
use sandbox_domain::{Error, Result};

use super::recover::recover;
use super::store::{self, release_image};
use crate::context::Context;
use crate::guest::blocking::blocking;
use crate::lifecycle::find::{self, Located};
use crate::lifecycle::remove::remove_trial;
use crate::stack::boxed;
use crate::state::lock::TaskLock;

/// Removes a rollback's successor or an unfinished fork at once. A live caller would hold the task's lock, and nothing has run in it.
pub async fn remove_if_abandoned(
    context: &Context,
    policy: &ReapPolicy,
    located: &Located,
    dry_run: bool,
) -> Result<bool> {
    let Located { engine, sandbox } = located;
    let is_unfinished = || {
        let dir = store_of(context.host.state_dir(), &sandbox.metadata.name);
        let pending = store::catalogue_in(context, &dir).map(|catalogue| catalogue.unfinished);
        sandbox.is_on_trial() || matches!(pending, Ok(Some(PendingChange::Fork(_))))
    };
    if sandbox.metadata.origin.is_none() || !policy.covers(&sandbox.metadata) || !is_unfinished() {
        return Ok(false);
    }
    let Some(_lock) = TaskLock::try_take(context, &sandbox.metadata.name)? else {
        return Ok(false);
    };
    // It may have taken over since it was listed.
    let now = engine.inspect(&sandbox.instance.id).await?;
    let is_due = is_unfinished()
        && now.is_some_and(|now| now.name == sandbox.instance.name && now.state != State::Removing);
    if is_due && !dry_run {
        remove_trial(&**engine, sandbox).await?;
    }
    Ok(is_due)
}

/// Deletes the unused files in every task's store, undoes unfinished forks, and returns the failures.
pub async fn sweep_stores(context: &Context, policy: &ReapPolicy) -> Vec<Error> {
    let mut failures = Vec::new();
    for task in context.host.task_dirs() {
        if let Err(error) = sweep_store(context, policy, &task).await {
            failures.push(error.within(&task));
        }
    }
    failures
}

async fn sweep_store(context: &Context, policy: &ReapPolicy, task: &str) -> Result<()> {
    let dir = store_of(context.host.state_dir(), task);
    if context.host.identify(&dir)?.is_none() {
        return Ok(());
    }
    if let Some(PendingChange::Fork(identity)) = store::catalogue_in(context, &dir)?.unfinished {
        return undo_fork(context, policy, identity).await;
    }
    let Some(store) = store::try_lock(context, &dir, Access::Change)? else { return Ok(()) };
    blocking(move || store.sweep()).await
}

async fn undo_fork(context: &Context, policy: &ReapPolicy, identity: Identity) -> Result<()> {
    let is_covered = policy.profile.as_ref().is_none_or(|profile| *profile == identity.profile);
    if !is_covered || TaskLock::try_take(context, &identity.name())?.is_none() {
        return Ok(());
    }
    let context = &Context { identity, ..context.clone() };
    let task = find::lock_task(context).await?;
    boxed(|| recover(context, &task)).await.map(drop)
}

/// Removes the snapshot images on `engine` that nothing needs, and adds their names to `removed`.
pub async fn release_images(
    context: &Context,
    engine: &dyn Engine,
    dry_run: bool,
    removed: &mut Vec<String>,
) -> Result<()> {
    let Some(roots) = engine.roots() else { return Ok(()) };
    for image in roots.saved(&context.identity.owner_selector()).await? {
        // Two runtimes may lead to one engine.
        if !removed.contains(&image) && release_image(context, engine, &image, dry_run).await? {
            removed.push(image);
        }
    }
    Ok(())
}

/// Deletes the unpacked copies on `engine` of snapshots that no task has.
pub async fn release_unpacked(context: &Context, engine: &dyn Engine) -> Result<()> {
    let Some(overlays) = engine.overlays() else { return Ok(()) };
    // They are listed first, since a snapshot is in its catalogue before it is unpacked.
    let mut unused = overlays.unpacked()?;
    for task in context.host.task_dirs() {
        if unused.is_empty() {
            break;
        }
        let catalogue = store::catalogue_in(context, &store_of(context.host.state_dir(), &task))?;
        unused.retain(|id| catalogue.in_use().all(|saved| saved.id != *id));
    }
    for id in unused {
        overlays.discard(&id).await?;
    }
    Ok(())
}
