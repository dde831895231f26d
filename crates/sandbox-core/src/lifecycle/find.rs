//! Finding which engine has a task, and what it has.
//!
//! A damaged or missing record costs at most the inherited settings of a sandbox that is also gone, since the durable
//! directories are found by the identity alone. A file that cannot be read is an error, and never counts as damaged.

use std::sync::Arc;

use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::state::record::{ManagedSandbox, Record, trial_name};
use sandbox_domain::{Error, Result};

use crate::context::Context;
use crate::runtime::select;
use crate::state::lock::TaskLock;
use crate::state::locked_task::LockedTask;
use crate::state::records;

/// A sandbox, and the engine that has it.
pub struct Located {
    pub engine: Arc<dyn Engine>,
    pub sandbox: ManagedSandbox,
}

/// The engine that has the task's sandbox or, if none has, would get it.
pub async fn engine_of_task(context: &Context) -> Result<Arc<dyn Engine>> {
    let (host, name, settings) = (&context.host, context.identity.name(), &context.choices.given);
    let stored = host.load(&name).await?;
    if let Some(record) = stored.as_deref().map(Record::decode).transpose()?.flatten() {
        return select::recorded_engine(context, &record).await;
    }
    // A damaged record, or durable directories without one: the sandbox could be anywhere.
    if stored.is_some() || host.identify(&task_dir(host.state_dir(), &name))?.is_some() {
        for runtime in context.engines.present(settings) {
            let search = async {
                let engine = select::reach(context, runtime, settings, None).await?;
                let found = long_lived(context, &*engine).await?;
                Ok::<_, Error>(found.iter().any(ManagedSandbox::is_long_lived).then_some(engine))
            };
            match search.await {
                Ok(Some(engine)) => return Ok(engine),
                Err(error) if error.machine_fault().is_some() => return Err(error),
                _ => {}
            }
        }
    }
    select::engine_for_new(context, settings, None).await
}

/// The task's sandboxes on `engine`, private ones too.
pub async fn all_sandboxes(context: &Context, engine: &dyn Engine) -> Result<Vec<ManagedSandbox>> {
    recognise(context, engine, engine.list(&context.identity_on(engine).selector()).await?)
}

/// As [`all_sandboxes`], but it may leave the private ones out, and is then quicker.
pub async fn long_lived(context: &Context, engine: &dyn Engine) -> Result<Vec<ManagedSandbox>> {
    let identity = context.identity_on(engine);
    let names = [identity.name(), trial_name(&identity.name())];
    let mut instances = engine.list_named(&identity.selector(), &names).await?;
    // One that has never run is discarded, and a listing can be wrong about that.
    let is_unstarted = |it: &Instance| it.state == State::Created && it.name == names[0];
    for instance in instances.iter_mut().filter(|instance| is_unstarted(instance)) {
        if let Some(inspected) = engine.inspect(&instance.id).await? {
            *instance = inspected;
        }
    }
    recognise(context, engine, instances)
}

fn recognise(
    context: &Context,
    engine: &dyn Engine,
    instances: Vec<Instance>,
) -> Result<Vec<ManagedSandbox>> {
    let identity = context.identity_on(engine);
    let recognise = |instance| ManagedSandbox::recognise(instance, &identity);
    instances.into_iter().filter_map(recognise).collect()
}

/// Takes the task's lock, and reads its records, its state and its sandboxes.
pub async fn lock_task(context: &Context) -> Result<LockedTask> {
    // Before the lock, so that callers of a dead engine wait side by side and not in a queue.
    let mut engine = engine_of_task(context).await?;
    let lock = TaskLock::take(context).await?;
    let local_record = records::load_local(context).await?;
    let address = engine.address();
    if let Some(record) = &local_record
        && (record.metadata.runtime, &record.endpoint) != (address.runtime, &address.endpoint)
    {
        engine = select::recorded_engine(context, record).await?;
    }
    let record = records::load(context, &*engine, local_record.as_ref()).await?;
    let found = long_lived(context, &*engine).await?;
    let state = records::load_state(context)?;
    Ok(LockedTask { engine, record, local_record, state, found, lock })
}
