//! Stopping or removing all the tasks of a profile.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use sandbox_domain::lifecycle::remove::Removal;
use sandbox_domain::session::history;
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Error, Result};
use serde::Serialize;

use super::list::{recorded_tasks, sandboxes};
use crate::context::Context;
use crate::lifecycle::find::Located;
use crate::lifecycle::purge;
use crate::lifecycle::remove::{self, remove_private};
use crate::stack::boxed;

/// How many tasks are handled at once. More would only slow the engine past its deadlines.
const MAX_CONCURRENCY: usize = 4;

/// How stopping or removing one of several tasks went.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Handled {
    /// The task's name.
    pub task: String,
    /// False if it had nothing to stop or remove, or if that failed.
    pub done: bool,
    /// Why it failed. The others are dealt with all the same.
    pub error: Option<Error>,
}

impl Handled {
    #[doc(hidden)]
    pub fn new(task: &str, result: Result<bool>) -> Self {
        Self { task: task.into(), done: result == Ok(true), error: result.err() }
    }
}

/// Stops the profile's long-lived sandboxes. Private ones are left, since a stop would end them for good.
pub async fn stop_all(context: &Context) -> Result<Vec<Handled>> {
    let found = sandboxes(context, false).await?;
    let mut stops = Vec::new();
    for Located { sandbox, .. } in found.iter().filter(|it| !it.sandbox.metadata.private) {
        stops.push(async move {
            let stopped = remove::stop_task(&context.for_task_of(&sandbox.metadata)).await;
            Handled::new(sandbox.metadata.task.as_str(), stopped)
        });
    }
    Ok(run_concurrently(stops).await)
}

pub async fn remove_all(context: &Context, removal: Removal) -> Result<Vec<Handled>> {
    let found = sandboxes(context, false).await?;
    let recorded_tasks = recorded_tasks(context, false)?;
    // For each task, the metadata of its long-lived sandbox comes last, and counts.
    let mut all_metadata: Vec<&CreationMetadata> = recorded_tasks
        .iter()
        .chain(found.iter().map(|Located { sandbox, .. }| &sandbox.metadata))
        .collect();
    all_metadata.sort_by_key(|metadata| !metadata.private);
    let tasks: BTreeMap<_, _> =
        all_metadata.into_iter().map(|metadata| (&metadata.task, metadata)).collect();
    let mut removals = Vec::new();
    for (task, metadata) in tasks {
        let found = &found;
        removals.push(async move {
            let context = context.for_task_of(metadata);
            Handled::new(task.as_str(), boxed(|| remove_task(&context, found, removal)).await)
        });
    }
    let handled = run_concurrently(removals).await;
    // A task that only ever had private sandboxes has left nothing else to find it by.
    if removal == Removal::Purge && handled.iter().all(|task| task.error.is_none()) {
        let histories = history::profile_dir(context.host.state_dir(), &context.identity);
        if context.host.identify(&histories)?.is_some() {
            context.host.delete_dir(&histories).await?;
        }
    }
    Ok(handled)
}

/// Removes the task, and those of its private sandboxes that are among `found`.
async fn remove_task(context: &Context, found: &[Located], removal: Removal) -> Result<bool> {
    let mut any = false;
    for located @ Located { sandbox, .. } in found {
        if sandbox.metadata.private && sandbox.metadata.task == context.identity.task {
            remove_private(context, located).await?;
            any = true;
        }
    }
    Ok(any | purge::remove(context, removal).await?)
}

async fn run_concurrently(work: Vec<impl Future<Output = Handled>>) -> Vec<Handled> {
    let mut handled: Vec<_> = stream::iter(work).buffer_unordered(MAX_CONCURRENCY).collect().await;
    handled.sort_by(|a, b| a.task.cmp(&b.task));
    handled
}
