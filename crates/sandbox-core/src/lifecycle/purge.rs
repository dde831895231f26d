//! Purging a task: deleting its sandboxes, volumes, directories, snapshots and history.

use std::path::Path;

use sandbox_domain::lifecycle::remove::{PURGE_TARGET, Removal, purge_settings};
use sandbox_domain::session::history;
use sandbox_domain::settings::Given;
use sandbox_domain::{Error, ErrorKind, Result};

use super::open::IfAbsent;
use super::remove::{self, Removed};
use crate::context::Context;
use crate::runtime::select;
use crate::services;
use crate::session::sandbox::Sandbox;
use crate::snapshot::store;
use crate::stack::boxed;
use crate::state::records;
use crate::working_copy::reach;

/// Removes or purges the task. False if there was nothing to remove.
pub async fn remove(context: &Context, removal: Removal) -> Result<bool> {
    boxed(|| reach::carry_if_possible(context)).await;
    match removal {
        Removal::KeepDirectories => Ok(remove::remove_task(context, removal).await?.any),
        Removal::Purge => purge(context).await,
    }
}

async fn purge(context: &Context) -> Result<bool> {
    let Removed { lock, engine, any, mut last } =
        remove::remove_task(context, Removal::Purge).await?;
    if last.is_none() {
        last = records::load_tombstone(context).await?;
    }
    remove::purge_volumes(context, &lock, &*engine).await?;
    if let Some(last) = last.as_ref().filter(|last| last.endpoint != engine.address().endpoint) {
        let earlier = select::recorded_engine(context, last).await?;
        remove::purge_volumes(context, &lock, &*earlier).await?;
    }
    if let Some(last) = &last {
        boxed(|| services::remove_shared(context, &*engine, &last.metadata, false)).await?;
        boxed(|| remove::remove_git_volumes(context, last)).await?;
    }
    let dir = context.task_dir();
    let had_dir = context.host.identify(&dir)?.is_some();
    let made_with = last.as_ref().map_or(&context.choices, |last| &last.metadata.choices);
    let snapshots = store::catalogue(context).unwrap_or_default();
    // Gone first and in one step, so that a purge that is cut off leaves no snapshot without its files.
    if let Err(error) = context.snapshots.delete_catalogue(&store::dir(context)) {
        tracing::debug!(%error, "the catalogue goes with its directory");
    }
    store::discard_from_engines(context, snapshots.in_use().cloned().collect()).await;
    delete_dir(context, &dir, &made_with.given).await?;
    records::save_tombstone(context, &lock, None).await?;
    let had_history = delete_history(context).await?;
    Ok(any || had_dir || had_history || last.is_some())
}

async fn delete_history(context: &Context) -> Result<bool> {
    let (host, identity) = (&context.host, &context.identity);
    let dir = history::task_dir(host.state_dir(), identity);
    let is_there = host.identify(&dir)?.is_some();
    if is_there {
        host.delete_dir(&dir).await?;
        host.delete_if_empty(&history::profile_dir(host.state_dir(), identity));
    }
    Ok(is_there)
}

/// Deletes a directory that a sandbox `made_with` these settings could write.
pub async fn delete_dir(context: &Context, dir: &Path, made_with: &Given) -> Result<()> {
    if context.host.delete_dir(dir).await? {
        return Ok(());
    }
    let emptied = empty_from_inside(context, dir, made_with).await;
    if context.host.delete_dir(dir).await? {
        return Ok(());
    }
    let why = emptied.err().map(|error| format!(" ({error})")).unwrap_or_default();
    let message =
        format!("{} holds files of another user, which could not be deleted{why}", dir.display());
    let hint =
        "purge again with {set image}, to do it in a container, or delete the directory as root";
    Err(Error::new(ErrorKind::PermissionDenied, message, hint))
}

/// Empties `dir` as root in a helper sandbox, since only a sandbox's root may be able to delete what one created.
async fn empty_from_inside(context: &Context, dir: &Path, made_with: &Given) -> Result<()> {
    let helper = context.for_helper(purge_settings(dir, made_with)?.into());
    let sandbox = Sandbox::open(helper, IfAbsent::Create).await?;
    let files = sandbox.files().user("0");
    let emptied = async {
        for entry in files.list(PURGE_TARGET).await? {
            files.remove_all(&format!("{PURGE_TARGET}/{}", entry.name())).await?;
        }
        Ok(())
    };
    let emptied = emptied.await;
    emptied.and(sandbox.close().await)
}
