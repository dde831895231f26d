//! What a task's services have among them: finding the sidecars, and making and removing the networks and volumes.

use std::collections::BTreeSet;

use sandbox_domain::Result;
use sandbox_domain::compose::topology::network_labels;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::Engine;
use sandbox_domain::state::identity::Label;
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox, Record};

use crate::context::Context;
use crate::state::lock::TaskLock;
use crate::state::records;

/// A context for each sidecar that the task of `main` has a record of.
pub fn sidecars(context: &Context, main: &CreationMetadata) -> Result<Vec<Context>> {
    if main.group.is_none() || main.is_sidecar() || main.private {
        return Ok(Vec::new());
    }
    // A record that cannot be read is another task's trouble.
    let records = context
        .host
        .all_records()?
        .into_iter()
        .filter_map(|(_, bytes)| Record::decode(&bytes).ok()?);
    let own = records
        .filter(|record| record.metadata.is_sidecar() && record.metadata.group == main.group);
    Ok(own.map(|record| context.for_task_of(&record.metadata)).collect())
}

/// The context of the service that the call names, which is its own if it names none.
pub async fn of_chosen(context: &Context) -> Result<Context> {
    let Some(name) = &context.call.service else { return Ok(context.clone()) };
    let main = records::load_local(context).await?.ok_or_else(|| context.not_found())?.metadata;
    let compose = main.choices.given.compose.unwrap_or_default();
    match compose.find(name)? {
        index if index == compose.own => Ok(context.clone()),
        index => Ok(context.on_task(&compose.sidecar_task(index, &main.task)?)),
    }
}

/// Makes the networks and volumes of all the services, before the main one's sandbox.
///
/// The result keeps the reaper from them until that is there. A long-lived one's caller has the lock already.
pub async fn make_shared(
    context: &Context,
    engine: &dyn Engine,
    plan: &Plan,
) -> Result<Option<TaskLock>> {
    let (networks, volumes) = plan.metadata.shared();
    let is_a_step = plan.settings.service().is_some_and(|service| service.is_build_step);
    let (Some(group), Some(on_engine)) = (&plan.metadata.group, engine.networks()) else {
        return Ok(None);
    };
    if (plan.metadata.is_sidecar() && !is_a_step) || (networks.is_empty() && volumes.is_empty()) {
        return Ok(None);
    }
    let lock = TaskLock::try_take(context, group)?;
    for network in &networks {
        on_engine.create(network, &network_labels(&plan.identity, group)).await?;
    }
    if let Some(on_engine) = engine.volumes() {
        for name in &volumes {
            on_engine.create(name, &plan.labels).await?;
        }
    }
    Ok(lock)
}

/// Removes the networks of a main sandbox that is gone with its sidecars, and its volumes too unless it `keeps_volumes`.
pub async fn remove_shared(
    context: &Context,
    engine: &dyn Engine,
    main: &CreationMetadata,
    keeps_volumes: bool,
) -> Result<()> {
    let (Some(group), Some(networks)) =
        (main.group.as_ref().filter(|_| !main.is_sidecar()), engine.networks())
    else {
        return Ok(());
    };
    if main.choices.given.compose.as_deref().is_some_and(|compose| compose.has_several()) {
        for (name, _) in networks.list(&network_labels(&context.identity_on(engine), group)).await?
        {
            networks.remove(&name).await?;
        }
    }
    if let Some(volumes) = engine.volumes().filter(|_| !keeps_volumes) {
        for name in main.shared().1 {
            volumes.remove_orphan(&name).await?;
        }
    }
    Ok(())
}

/// The groups that have a sandbox on this engine.
async fn living_groups(context: &Context, engine: &dyn Engine) -> Result<BTreeSet<String>> {
    let identity = context.identity_on(engine);
    let listed = engine.list(&identity.owner_selector()).await?.into_iter();
    let all = listed
        .filter_map(|instance| ManagedSandbox::recognise(instance, &identity))
        .collect::<Result<Vec<_>>>()?;
    Ok(all.into_iter().filter_map(|it| it.metadata.group).collect())
}

/// Locks a group that has no sandbox and is not being given one. `None` for any other.
pub async fn lock_if_over(
    context: &Context,
    engine: &dyn Engine,
    group: &str,
) -> Result<Option<TaskLock>> {
    let Some(lock) = TaskLock::try_take(context, group)? else { return Ok(None) };
    Ok((!living_groups(context, engine).await?.contains(group)).then_some(lock))
}

/// Removes the networks whose services are all gone.
pub async fn sweep_networks(context: &Context, engine: &dyn Engine) -> Result<()> {
    let (Some(networks), identity) = (engine.networks(), context.identity_on(engine)) else {
        return Ok(());
    };
    let listed = networks.list(&identity.owner_selector()).await?;
    if listed.is_empty() {
        return Ok(());
    }
    let living = living_groups(context, engine).await?;
    for (name, labels) in listed {
        if let Some(group) =
            labels.get(&identity.namespace.label(Label::Group)).filter(|it| !living.contains(*it))
            && let Some(_lock) = lock_if_over(context, engine, group).await?
        {
            networks.remove(&name).await?;
        }
    }
    Ok(())
}
