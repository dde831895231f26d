//! Listing this owner's sandboxes, on every engine that may have any.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::ports::Engine;
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox, Record};
use sandbox_domain::{Error, Result};

use super::info::Info;
use super::usage::{Detail, size_of_task_dir};
use crate::context::Context;
use crate::lifecycle::find::Located;
use crate::runtime::select;

/// How many sandboxes are measured at once.
const MAX_CONCURRENCY: usize = 8;

/// What a listing should have beyond the profile's sandboxes.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Listing {
    all_profiles: bool,
    stored: bool,
    usage: bool,
}

impl Listing {
    /// Lists every profile of this owner.
    pub fn all_profiles(self, all_profiles: bool) -> Self {
        Self { all_profiles, ..self }
    }

    /// Adds the tasks that have only durable directories or snapshots left, and gives every task's size on disk.
    pub fn stored(self, stored: bool) -> Self {
        Self { stored, ..self }
    }

    /// Measures each sandbox in full, as a status does. That takes a walk through its directories, and on another machine a connection.
    pub fn usage(self, usage: bool) -> Self {
        Self { usage, ..self }
    }
}

pub async fn list(context: &Context, listing: &Listing) -> Result<Vec<Info>> {
    let found = sandboxes(context, listing.all_profiles).await?;
    let detail = if listing.usage || listing.stored { Detail::Full } else { Detail::Quick };
    let mut measuring = Vec::new();
    for located in &found {
        measuring.push(Info::measured(context, located, detail));
    }
    let mut infos: Vec<Info> =
        stream::iter(measuring).buffer_unordered(MAX_CONCURRENCY).collect().await;
    if listing.stored {
        infos.extend(stored(context, listing.all_profiles, &found).await?);
    }
    infos.sort_by(|a, b| (a.profile(), a.task(), a.name()).cmp(&(b.profile(), b.task(), b.name())));
    Ok(infos)
}

/// Describes the tasks that have directories or snapshots left, and no sandbox among `found`.
async fn stored(context: &Context, all_profiles: bool, found: &[Located]) -> Result<Vec<Info>> {
    let mut infos = Vec::new();
    for metadata in recorded_tasks(context, all_profiles)? {
        let name = context.identity_of(&metadata).name();
        let has_it = |Located { sandbox, .. }: &Located| {
            (&sandbox.metadata.profile, &sandbox.metadata.task)
                == (&metadata.profile, &metadata.task)
                && (!sandbox.metadata.private || sandbox.metadata.effective().persistent)
        };
        let has_dir = context.host.identify(&task_dir(context.host.state_dir(), &name))?.is_some();
        if (has_dir || metadata.effective().persistent) && !found.iter().any(has_it) {
            let mut info = Info::stored(&metadata, name, context.traits_of(metadata.runtime));
            info.usage.disk_bytes = size_of_task_dir(context, &metadata).await;
            infos.push(info);
        }
    }
    Ok(infos)
}

/// Finds the sandboxes of one profile or all, except successors on trial. An engine that should answer and does not is an error.
pub async fn sandboxes(context: &Context, all_profiles: bool) -> Result<Vec<Located>> {
    let Inventory { mut found, failures, unreachable, .. } = inventory(context, all_profiles).await;
    for error in unreachable {
        tracing::warn!("{error}; none of your sandboxes is known to be there");
    }
    if let Some(failure) = failures.into_iter().next() {
        return Err(failure);
    }
    found.retain(|Located { sandbox, .. }| {
        (all_profiles || sandbox.metadata.profile == context.identity.profile)
            && !sandbox.is_on_trial()
    });
    Ok(found)
}

/// The last creation metadata of each task that this host has a record or a tombstone of.
pub fn recorded_tasks(context: &Context, all_profiles: bool) -> Result<Vec<CreationMetadata>> {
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

/// All of this owner's sandboxes that could be found, and why others could not.
#[derive(Default)]
pub struct Inventory {
    /// The engines that answered, each once.
    pub engines: Vec<Arc<dyn Engine>>,
    pub found: Vec<Located>,
    pub failures: Vec<Error>,
    /// Why other engines did not answer, to which no setting or record leads. The reaper runs unasked, and says nothing of these.
    pub unreachable: Vec<Error>,
}

pub async fn inventory(context: &Context, all_profiles: bool) -> Inventory {
    let mut all = Inventory::default();
    let (mut endpoints, mut ids) = (BTreeSet::new(), BTreeSet::new());
    for (engine, expected) in engines_to_ask(context, all_profiles).await {
        let listing = async {
            let engine = engine?;
            let identity = context.identity_on(&*engine);
            if !endpoints.insert(engine.address().endpoint) {
                return Ok(());
            }
            let instances = engine.list(&identity.owner_selector()).await?;
            all.engines.push(engine.clone());
            for instance in instances.into_iter().filter(|instance| ids.insert(instance.id.clone()))
            {
                match ManagedSandbox::recognise(instance, &identity) {
                    Some(Ok(sandbox)) => {
                        all.found.push(Located { engine: engine.clone(), sandbox })
                    }
                    Some(Err(error)) => tracing::warn!("{error}"),
                    None => {}
                }
            }
            Ok::<_, Error>(())
        };
        match listing.await {
            Err(error) if expected || error.machine_fault().is_some() => all.failures.push(error),
            Err(error) => all.unreachable.push(error),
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
    let runtimes = context.engines.runtimes();
    let wanted = context.candidates(settings, None);
    let needs_no_engine =
        |runtime| runtimes.iter().any(|traits| traits.runtime == runtime && traits.has_no_daemon);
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
