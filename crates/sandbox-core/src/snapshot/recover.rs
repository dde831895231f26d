//! Undoing a rollback or a fork whose caller died.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::mounts::directories::DURABLE;
use sandbox_domain::ports::Access;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::snapshot::catalogue::{PendingChange, SavedSnapshot};
use sandbox_domain::snapshot::origin::{self, OriginEvent, Undo};
use sandbox_domain::state::record::{ManagedSandbox, Record};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use tokio::time::{Instant, sleep};

use super::restore::Restore;
use super::store::{self, Store};
use crate::context::Context;
use crate::lifecycle::find;
use crate::lifecycle::remove::{self, remove_trial, stop_and_remove};
use crate::network::rule_store;
use crate::runtime::select;
use crate::stack::boxed;
use crate::state::locked_task::LockedTask;
use crate::state::records;
use crate::working_copy::provide;

/// How long a stop may take. An engine gives a sandbox's processes 10 s.
const STOP_TIMEOUT: Duration = Duration::from_secs(12);

/// Locks the task once whatever was cut off has been undone. Also returns the notices of that.
pub async fn lock_recovered_task(context: &Context) -> Result<(LockedTask, Vec<Notice>)> {
    let mut notices = Vec::new();
    loop {
        let task = find::lock_task(context).await?;
        for successor in task.found.iter().filter(|sandbox| sandbox.is_on_trial()) {
            remove_trial(&*task.engine, successor).await?;
        }
        match boxed(|| recover(context, &task)).await? {
            None => return Ok((task, notices)),
            Some(more) => notices.extend(more),
        }
        drop(task);
        sleep(Duration::from_millis(20)).await;
    }
}

/// Undoes or completes a change that was cut off, and returns its notices; the task must then be read again. `None` if there was none.
pub async fn recover(context: &Context, task: &LockedTask) -> Result<Option<Vec<Notice>>> {
    match store::catalogue(context) {
        Ok(catalogue) if catalogue.unfinished.is_some() => {}
        Err(error) if error.machine_fault().is_some() => return Err(error),
        // A damaged list of snapshots must not keep the user out of the sandbox.
        _ => return Ok(None),
    }
    let Some(store) = store::try_lock(context, &store::dir(context), Access::Change)? else {
        return Ok(Some(Vec::new()));
    };
    let mut catalogue = store.catalogue()?;
    tracing::debug!("recovering from a rollback or a fork that was cut off");
    let (mut notices, mut dropped) = (Vec::new(), None);
    match catalogue.unfinished.take() {
        Some(PendingChange::Fork(_)) => {
            undo_fork(context, task).await?;
            notices.push(origin::fork_undone());
        }
        Some(PendingChange::Replacement(before)) => {
            let how = (OriginEvent::Recovered, Undo::Saved);
            notices =
                boxed(|| restore_snapshot(context, task, &store, &before.record, &before, how))
                    .await?;
            dropped = Some(*before);
        }
        Some(PendingChange::Discard { replaced, snapshot }) => {
            let how = (OriginEvent::RolledBack(snapshot.name.as_str().into()), Undo::Discarded);
            notices = boxed(|| restore_snapshot(context, task, &store, &replaced, &snapshot, how))
                .await?;
        }
        None => {}
    }
    store.publish(&catalogue)?;
    store::sweep(context, &store, dropped).await;
    Ok(Some(notices))
}

/// Gives the task `snapshot`, unless the sandbox that was being `replaced` still runs.
async fn restore_snapshot(
    context: &Context,
    task: &LockedTask,
    store: &Arc<Store>,
    replaced: &Record,
    snapshot: &SavedSnapshot,
    (event, undo): (OriginEvent, Undo),
) -> Result<Vec<Notice>> {
    let old = task.found.iter().find(|sandbox| sandbox.is_long_lived());
    // No file is changed while the old sandbox runs.
    if let Some(old) = old.filter(|old| old.metadata == replaced.metadata)
        && goes_on_running(task, old).await?
    {
        return Ok(Vec::new());
    }
    if let Some(old) = old {
        // If it is the successor, its guest may still be giving files their names.
        task.engine.stop(&old.instance.id).await?;
    }
    let mut restore = Restore {
        store: store.clone(),
        saved: snapshot.clone(),
        root_from: None,
        dir_from: None,
        event,
        undo,
        choices: replaced.metadata.choices.clone(),
        predecessor: replaced.metadata.clone(),
        engine: select::recorded_engine(context, replaced).await?,
    };
    let run = async {
        let mut notices = Vec::new();
        if restore.has_lost_its_root().await? {
            notices.push(restore.use_other_root(None)?);
        }
        notices.extend(restore.run(context, task, old, &|| Ok(())).await?.1);
        Ok(notices)
    };
    run.await.map_err(|error: Error| {
        error.within("cannot repair a rollback that was cut off").after_a_change()
    })
}

/// Whether `old` outlasts a stop that may be under way. An engine carries one out even if whoever asked for it has died.
async fn goes_on_running(task: &LockedTask, old: &ManagedSandbox) -> Result<bool> {
    let started = Instant::now();
    while started.elapsed() < STOP_TIMEOUT {
        let now = task.engine.inspect(&old.instance.id).await?;
        if now.is_none_or(|now| now.state != State::Running) {
            return Ok(false);
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(true)
}

/// Deletes all that an unfinished fork created. Its catalogue goes last, since that says that the rest does not count.
async fn undo_fork(context: &Context, task: &LockedTask) -> Result<()> {
    for sandbox in task.found.iter().filter(|sandbox| !sandbox.metadata.private) {
        stop_and_remove(&*task.engine, &sandbox.instance.id).await?;
    }
    remove::purge_volumes(context, &task.lock, &*task.engine).await?;
    let dir = context.task_dir();
    for part in DURABLE.map(|(part, _)| dir.join(part)).into_iter().chain([provide::store(context)])
    {
        if !context.host.delete_dir(&part).await? {
            let message = "a fork into this task was cut off, and left files of another user";
            return Err(Error::new(ErrorKind::PermissionDenied, message, "use {purge}"));
        }
    }
    rule_store::save(context, &task.lock, &*task.engine, None).await?;
    records::save_local(context, &task.lock, None).await?;
    records::delete_state(context, &task.lock)
}
