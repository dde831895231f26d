//! Finding and reaping the sandboxes of this owner, on every engine that may have any.

use std::collections::BTreeSet;
use std::sync::Arc;

use sandbox_domain::lifecycle::reap::{ReapPolicy, ReapVerdict, origin};
use sandbox_domain::ports::Engine;
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox, Record};
use sandbox_domain::{Error, Result};
use serde::Serialize;

use crate::admin::info::Info;
use crate::context::Context;
use crate::runtime::select;
use crate::snapshot::gc;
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

#[derive(Default)]
struct Inventory {
    /// Those that answered, each once.
    engines: Vec<Arc<dyn Engine>>,
    found: Vec<(Arc<dyn Engine>, ManagedSandbox)>,
    failures: Vec<Error>,
}

/// Every sandbox of the profile or of all, but successors on trial. An engine that should answer and does not is an error.
pub async fn sandboxes(
    context: &Context,
    all_profiles: bool,
) -> Result<Vec<(Arc<dyn Engine>, ManagedSandbox)>> {
    let Inventory { mut found, failures, .. } = inventory(context, all_profiles).await;
    if let Some(failure) = failures.into_iter().next() {
        return Err(failure);
    }
    found.retain(|(_, known)| {
        (all_profiles || known.metadata.profile == context.identity.profile) && !known.is_on_trial()
    });
    Ok(found)
}

/// The last stamp of each task that this host has a record or a tombstone of.
pub fn remembered(context: &Context, all_profiles: bool) -> Result<Vec<CreationMetadata>> {
    let stored = [context.host.all_records()?, context.host.all_tombstones()?].concat();
    let mut names = BTreeSet::new();
    let all_metadata = stored.into_iter().filter_map(|(name, bytes)| {
        let metadata = Record::decode(&bytes).ok()??.metadata;
        // Those of another `label_namespace` have other names.
        let is_ours = name == context.identity_of(&metadata).name();
        let is_wanted = all_profiles || metadata.profile == context.identity.profile;
        (is_ours && is_wanted && names.insert(name)).then_some(metadata)
    });
    Ok(all_metadata.collect())
}

pub async fn reap(context: &Context, sweep: &ReapPolicy, dry_run: bool) -> Reaped {
    let Inventory { engines, found, failures } = inventory(context, sweep.profile.is_none()).await;
    let mut reaped = Reaped { failures, ..Reaped::default() };
    for (engine, known) in found
        .iter()
        .filter(|(_, known)| sweep.judge(known, context.host.now()) != ReapVerdict::Keep)
    {
        match reap_one(context, &**engine, known, sweep, dry_run).await {
            Ok(taken) => reaped.removed.extend(taken.then(|| Info::new(known, &engine.traits()))),
            Err(error) => reaped.failures.push(error.within(&known.instance.name)),
        }
    }
    for (engine, known) in &found {
        match gc::remove_if_abandoned(context, sweep, &**engine, known, dry_run).await {
            Ok(taken) => reaped.removed.extend(taken.then(|| Info::new(known, &engine.traits()))),
            Err(error) => reaped.failures.push(error.within(&known.instance.name)),
        }
    }
    if !dry_run {
        reaped.failures.extend(gc::sweep_stores(context, sweep).await);
    }
    for engine in engines {
        reap_strays(context, &*engine, sweep, dry_run, &mut reaped).await;
        reaped
            .failures
            .extend(gc::release_images(context, &*engine, dry_run, &mut reaped.images).await.err());
    }
    if !dry_run {
        reaped.failures.extend(sweep_processes(context).await.err());
    }
    reaped
}

async fn sweep_processes(context: &Context) -> Result<()> {
    // No listing leads to these, so each runtime that can have them is asked.
    for traits in context.engines.runtimes().iter().filter(|traits| traits.has_no_daemon) {
        let engine = select::reach(
            context,
            traits.runtime,
            &context.choices.given,
            Some(&traits.runtime.to_string()),
        )
        .await?;
        if let Some(processes) = engine.processes() {
            processes.sweep().await?;
        }
    }
    Ok(())
}

async fn reap_strays(
    context: &Context,
    engine: &dyn Engine,
    sweep: &ReapPolicy,
    dry_run: bool,
    reaped: &mut Reaped,
) {
    let identity = context.identity_on(engine);
    let Some(volumes) = engine.volumes() else { return };
    let strays = match volumes.strays(&identity.owner_selector()).await {
        Ok(strays) => strays,
        Err(error) => return reaped.failures.push(error),
    };
    for stray in strays {
        // Two runtimes may lead to one engine.
        if reaped.volumes.contains(&stray.name)
            || !origin(&stray, &identity).is_some_and(|metadata| sweep.covers(&metadata))
        {
            continue;
        }
        match if dry_run { Ok(true) } else { volumes.remove_stray(&stray.name).await } {
            Ok(taken) => reaped.volumes.extend(taken.then_some(stray.name)),
            Err(error) => reaped.failures.push(error.within(&stray.name)),
        }
    }
}

async fn reap_one(
    context: &Context,
    engine: &dyn Engine,
    known: &ManagedSandbox,
    sweep: &ReapPolicy,
    dry_run: bool,
) -> Result<bool> {
    let lock = TaskLock::try_take(context, &context.identity_of(&known.metadata).name())?;
    if lock.is_none() && !known.metadata.private {
        return Ok(false);
    }
    // It may have run since it was listed. Should it start even now, the engine refuses.
    let Some(instance) = engine.inspect(&known.instance.id).await? else { return Ok(false) };
    let due = sweep
        .judge(&ManagedSandbox { instance, metadata: known.metadata.clone() }, context.host.now())
        == ReapVerdict::Take;
    tracing::info!(sandbox = known.instance.name, due, dry_run, "looked at a stopped sandbox");
    Ok(due && (dry_run || engine.remove(&known.instance.id, false).await?))
}

async fn inventory(context: &Context, all_profiles: bool) -> Inventory {
    let mut all = Inventory::default();
    let (mut places, mut ids) = (BTreeSet::new(), BTreeSet::new());
    for (engine, expected) in engines_to_ask(context, all_profiles).await {
        let listing = async {
            let engine = engine?;
            let identity = context.identity_on(&*engine);
            if !places.insert(engine.place().endpoint) {
                return Ok(());
            }
            let instances = engine.list(&identity.owner_selector()).await?;
            all.engines.push(engine.clone());
            for instance in instances.into_iter().filter(|instance| ids.insert(instance.id.clone()))
            {
                match ManagedSandbox::recognise(instance, &identity) {
                    Some(Ok(known)) => all.found.push((engine.clone(), known)),
                    Some(Err(error)) => tracing::warn!("{error}"),
                    None => {}
                }
            }
            Ok::<_, Error>(())
        };
        match listing.await {
            Err(error) if expected || error.machine_fault().is_some() => all.failures.push(error),
            Err(error) => {
                tracing::warn!("an engine with no sandbox on record was not asked: {error}")
            }
            Ok(()) => {}
        }
    }
    all
}

/// Each engine, and whether the settings or a record lead to it, so that it must answer.
async fn engines_to_ask(
    context: &Context,
    all_profiles: bool,
) -> Vec<(Result<Arc<dyn Engine>>, bool)> {
    let settings = &context.choices.given;
    if settings.runtime.is_some() {
        return vec![(select::engine_for_new(context, settings, None).await, true)];
    }
    let mut engines = Vec::new();
    let mut recorded = BTreeSet::new();
    let records = match context.host.all_records() {
        Ok(records) => records,
        Err(error) => return vec![(Err(error), true)],
    };
    for record in records.iter().filter_map(|(_, bytes)| Record::decode(bytes).ok()?) {
        if (all_profiles || record.metadata.profile == context.identity.profile)
            && recorded.insert((record.metadata.runtime, record.endpoint.clone()))
        {
            engines.push((select::recorded_engine(context, &record).await, true));
        }
    }
    let known = context.engines.runtimes();
    let wanted = context.candidates(settings, None);
    let needs_no_engine =
        |runtime| known.iter().any(|traits| traits.runtime == runtime && traits.has_no_daemon);
    let engines_are_optional = wanted.iter().copied().any(needs_no_engine);
    if !engines_are_optional && !recorded.iter().any(|(runtime, _)| wanted.contains(runtime)) {
        engines.push((select::engine_for_new(context, settings, None).await, true));
    }
    for runtime in context.engines.present(settings) {
        if !recorded.iter().any(|(recorded, _)| *recorded == runtime)
            && (needs_no_engine(runtime) || engines_are_optional)
        {
            engines.push((select::reach(context, runtime, settings, None).await, false));
        }
    }
    engines
}
