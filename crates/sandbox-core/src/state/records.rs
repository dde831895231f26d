//! Reading and writing what is stored about a task: its record, its state and its tombstone.

use sandbox_domain::diagnostics::machine_fault::MachineFault;
use sandbox_domain::lifecycle::losses::SeenBoot;
use sandbox_domain::ports::{Engine, Records};
use sandbox_domain::repository::leftover::PrivateGit;
use sandbox_domain::state::record::{CreationMetadata, Record, TOMBSTONE};
use sandbox_domain::state::task_state::TaskState;
use sandbox_domain::{Notice, Result};

use super::lock::TaskLock;
use crate::context::Context;

/// Ignores a failure for a full disk, which must not keep out the command or the purge that would free it. What could
/// not be saved costs at most a notice that is told again.
pub fn unless_disk_is_full(saved: Result<()>) -> Result<()> {
    match saved {
        Err(error) if error.machine_fault() == Some(MachineFault::DiskFull) => {
            tracing::debug!(%error, "going on without it");
            Ok(())
        }
        saved => saved,
    }
}

async fn read(records: &dyn Records, name: &str) -> Result<Option<Record>> {
    records.load(name).await?.map_or(Ok(None), |bytes| Record::decode(&bytes))
}

pub async fn load_local(context: &Context) -> Result<Option<Record>> {
    read(&*context.host, &context.identity.name()).await
}

/// Loads the authoritative record, given the `local` one. Where the engine keeps records, the host's only says where to look.
pub async fn load(
    context: &Context,
    engine: &dyn Engine,
    local: Option<&Record>,
) -> Result<Option<Record>> {
    match engine.records() {
        Some(records) => read(records, &context.identity_on(engine).name()).await,
        None => Ok(local.cloned()),
    }
}

/// Saves this host's record of the task or, with `None`, deletes it.
pub async fn save_local(context: &Context, _: &TaskLock, record: Option<&Record>) -> Result<()> {
    write_on_host(context, &context.identity.name(), record).await
}

async fn write_on_host(context: &Context, name: &str, record: Option<&Record>) -> Result<()> {
    match record {
        Some(record) => unless_disk_is_full(context.host.save(name, &record.encode()).await),
        None => context.host.delete(name).await,
    }
}

/// Saves or deletes the engine's record, if that engine keeps records.
pub async fn save_on_engine(
    context: &Context,
    _: &TaskLock,
    engine: &dyn Engine,
    record: Option<&Record>,
) -> Result<()> {
    let name = context.identity_on(engine).name();
    match (engine.records(), record) {
        (Some(records), Some(record)) => records.save(&name, &record.encode()).await,
        (Some(records), None) => records.delete(&name).await,
        (None, _) => Ok(()),
    }
}

pub fn load_state(context: &Context) -> Result<TaskState> {
    let stored = context.host.load_state(&context.identity.name())?;
    Ok(stored.map_or(Ok(None), |bytes| TaskState::decode(&bytes))?.unwrap_or_default())
}

/// Stores a boot together with its notices, so that neither is kept without the other.
pub fn save_boot(
    context: &Context,
    _: &TaskLock,
    seen: &SeenBoot,
    notices: &[Notice],
) -> Result<()> {
    unless_disk_is_full(context.host.change_state(&context.identity.name(), &mut |stored| {
        let mut state =
            stored.map_or(Ok(None), |bytes| TaskState::decode(&bytes)).ok()?.unwrap_or_default();
        state.seen = Some(seen.clone());
        notices.iter().for_each(|notice| state.post(notice));
        Some(state.encode())
    }))
}

/// Changes the stored state, and gives it with what `change` gave. `None` if there is none, as after a removal.
pub fn update_state<T>(
    context: &Context,
    change: impl Fn(&mut TaskState) -> T,
) -> Option<(TaskState, T)> {
    let mut result = None;
    let saved = context.host.change_state(&context.identity.name(), &mut |stored| {
        let mut state = TaskState::decode(&stored?).ok()??;
        let outcome = change(&mut state);
        Some(result.insert((state, outcome)).0.encode())
    });
    if let Err(error) = saved {
        tracing::debug!(%error, "a notice may be told again");
    }
    result
}

pub fn delete_state(context: &Context, _: &TaskLock) -> Result<()> {
    context.host.delete_state(&context.identity.name())
}

/// Loads a removed task's last record, by which a later purge finds the engine and an image.
pub async fn load_tombstone(context: &Context) -> Result<Option<Record>> {
    read(&*context.host, &tombstone_name(context)).await
}

pub async fn save_tombstone(context: &Context, _: &TaskLock, last: Option<&Record>) -> Result<()> {
    write_on_host(context, &tombstone_name(context), last).await
}

/// Leaves a tombstone by which a private sandbox's durable directories can be found, since it has no record.
pub async fn save_tombstone_of_private(context: &Context, private: &Record) -> Result<()> {
    if load_local(context).await?.is_none()
        && load_tombstone(context).await?.is_none()
        && let Some(lock) = TaskLock::try_take(context, &context.identity.name())?
    {
        save_tombstone(context, &lock, Some(private)).await?;
    }
    Ok(())
}

fn tombstone_name(context: &Context) -> String {
    format!("{}{TOMBSTONE}", context.identity.name())
}

/// Loads what is stored about the git directories of the private sandbox called `name`.
pub fn load_private(context: &Context, name: &str) -> Result<Option<PrivateGit>> {
    context.host.load_private(name)?.map_or(Ok(None), |bytes| PrivateGit::decode(&bytes))
}

pub fn save_private(context: &Context, private: &PrivateGit) -> Result<()> {
    context.host.save_private(private.name(), Some(&private.encode()))
}

/// The record of a sandbox that is not known to have started. It says on which engine to look.
pub fn without_boot(metadata: &CreationMetadata, engine: &dyn Engine) -> Record {
    Record { metadata: metadata.clone(), endpoint: engine.address().endpoint, boot: None }
}
