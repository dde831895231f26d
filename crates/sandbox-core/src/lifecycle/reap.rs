//! The reaper: removing this owner's sandboxes, volumes and images that are no longer needed.

use sandbox_domain::lifecycle::reap::{ReapPolicy, ReapVerdict, origin};
use sandbox_domain::mounts::directories::private_dir;
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::settings::units::TimeSpan;
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_domain::{Error, Result};
use serde::Serialize;

use super::find::Located;
use super::{leftovers, purge};
use crate::admin::info::Info;
use crate::admin::list::{Inventory, inventory};
use crate::context::Context;
use crate::runtime::select;
use crate::services;
use crate::snapshot::gc;
use crate::stack::boxed;
use crate::state::lock::TaskLock;

/// What a sweep did.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Reaped {
    /// What was removed or, in a dry run, would have been.
    pub removed: Vec<Info>,
    /// The names of the volumes that went too: each was made for an image's `VOLUME`, and its sandbox was gone.
    pub volumes: Vec<String>,
    /// The names of the images that went too: each was a snapshot's that is gone, or was never finished.
    pub images: Vec<String>,
    /// What could not be looked at or removed. One failure does not stop a sweep.
    pub failures: Vec<Error>,
}

impl Reaped {
    fn add(&mut self, located: &Located, removed: Result<bool>) {
        match removed {
            Ok(true) => self.removed.push(Info::new(located)),
            Ok(false) => {}
            Err(error) => self.failures.push(error.within(&located.sandbox.instance.name)),
        }
    }
}

/// Removes what `policy` says is due, on every engine, and then what was left without a sandbox.
pub async fn reap(context: &Context, policy: &ReapPolicy, dry_run: bool) -> Reaped {
    let mut unrecovered = if dry_run { Vec::new() } else { clear_leftovers(context).await };
    let Inventory { engines, found, failures, .. } =
        inventory(context, policy.profile.is_none()).await;
    let mut reaped = Reaped { failures, ..Reaped::default() };
    reaped.failures.append(&mut unrecovered);
    for located in &found {
        if policy.judge(&located.sandbox, context.host.now()) != ReapVerdict::Keep {
            reaped.add(located, reap_one(context, located, policy, dry_run).await);
        }
    }
    for located in &found {
        reaped.add(located, gc::remove_if_abandoned(context, policy, located, dry_run).await);
    }
    if !dry_run {
        reaped.failures.extend(gc::sweep_stores(context, policy).await);
    }
    for engine in engines {
        if !dry_run && let Err(error) = services::sweep_networks(context, &*engine).await {
            reaped.failures.push(error);
        }
        if !dry_run && let Err(error) = gc::release_unpacked(context, &*engine).await {
            reaped.failures.push(error);
        }
        reap_volumes(context, &*engine, policy, dry_run, &mut reaped).await;
        if let Err(error) = gc::release_images(context, &*engine, dry_run, &mut reaped.images).await
        {
            reaped.failures.push(error);
        }
    }
    if !dry_run && let Err(error) = sweep_processes(context).await {
        reaped.failures.push(error);
    }
    reaped
}

/// Carries and deletes the git directories that private sandboxes have left, and gives the failures.
pub async fn clear_leftovers(context: &Context) -> Vec<Error> {
    let mut failures = leftovers::recover_all(context).await;
    for name in context.host.private_names() {
        failures.extend(boxed(|| delete_as_root(context, &name)).await.err());
    }
    failures
}

/// Removes the networks and volumes of private services that are gone. True if it is worth looking again in a moment.
pub async fn clear_services(context: &Context) -> bool {
    let policy =
        ReapPolicy { profile: None, keep_stopped: TimeSpan(0), older_than: Some(TimeSpan(0)) };
    let Inventory { engines, found, .. } = inventory(context, true).await;
    let mut has_private = false;
    // What fails here is left to the reaper.
    for located in &found {
        let metadata = &located.sandbox.metadata;
        if metadata.private && metadata.group.is_some() {
            has_private |= located.sandbox.instance.state != State::Stopped
                || reap_one(context, located, &policy, false).await != Ok(true);
        }
    }
    for engine in &engines {
        let _ = services::sweep_networks(context, &**engine).await;
        reap_volumes(context, &**engine, &policy, false, &mut Reaped::default()).await;
    }
    has_private
}

/// Deletes carried git directories that have files of another user, which takes a sandbox.
async fn delete_as_root(context: &Context, name: &str) -> Result<()> {
    let Some((left, _lock)) =
        leftovers::lock_if_left(context, name, &|left| left.carried.is_none()).await?
    else {
        return Ok(());
    };
    let dir = private_dir(context.host.state_dir(), name);
    purge::delete_dir(context, &dir, &left.helper_choices().given).await?;
    leftovers::delete(context, left).await
}

async fn sweep_processes(context: &Context) -> Result<()> {
    // No listing leads to these, so each runtime that can have them is asked.
    for traits in context.engines.runtimes().iter().filter(|traits| traits.has_no_daemon) {
        let (settings, endpoint) = (&context.choices.given, traits.runtime.to_string());
        let engine = select::reach(context, traits.runtime, settings, Some(&endpoint)).await?;
        if let Some(processes) = engine.processes() {
            processes.sweep().await?;
        }
    }
    Ok(())
}

/// Removes the volumes that were created for an image's `VOLUME`, and outlived their sandbox.
///
/// They are found by their labels. With `extra_args` they have none, since those may mount the same path.
async fn reap_volumes(
    context: &Context,
    engine: &dyn Engine,
    policy: &ReapPolicy,
    dry_run: bool,
    reaped: &mut Reaped,
) {
    let identity = context.identity_on(engine);
    let Some(volumes) = engine.volumes() else { return };
    let orphans = match volumes.orphans(&identity.owner_selector()).await {
        Ok(orphans) => orphans,
        Err(error) => return reaped.failures.push(error),
    };
    for volume in orphans {
        let Some(metadata) = origin(&volume, &identity).filter(|metadata| policy.covers(metadata))
        else {
            continue;
        };
        // Two runtimes may lead to one engine.
        if reaped.volumes.contains(&volume.name) {
            continue;
        }
        if let Some(group) =
            metadata.group.as_ref().filter(|_| metadata.shared().1.contains(&volume.name))
        {
            // A task's own volumes go only with a purge. A private group that is over never comes back.
            let lock = services::lock_if_over(context, engine, group).await.ok().flatten();
            if lock.is_none() || !metadata.private {
                continue;
            }
        }
        match if dry_run { Ok(true) } else { volumes.remove_orphan(&volume.name).await } {
            Ok(true) => reaped.volumes.push(volume.name),
            Ok(false) => {}
            Err(error) => reaped.failures.push(error.within(&volume.name)),
        }
    }
}

/// Removes a sandbox unless its task is locked or it is no longer due. True if it went, or would.
async fn reap_one(
    context: &Context,
    located: &Located,
    policy: &ReapPolicy,
    dry_run: bool,
) -> Result<bool> {
    let Located { engine, sandbox } = located;
    let lock = TaskLock::try_take(context, &context.identity_of(&sandbox.metadata).name())?;
    if lock.is_none() && !sandbox.metadata.private {
        return Ok(false);
    }
    // It may have run since it was listed. Should it start even now, the engine refuses.
    let Some(instance) = engine.inspect(&sandbox.instance.id).await? else { return Ok(false) };
    let current = ManagedSandbox { instance, metadata: sandbox.metadata.clone() };
    let due = policy.judge(&current, context.host.now()) == ReapVerdict::Remove;
    tracing::info!(sandbox = sandbox.instance.name, due, dry_run, "looked at a stopped sandbox");
    Ok(due && (dry_run || engine.remove(&sandbox.instance.id, false).await?))
}
