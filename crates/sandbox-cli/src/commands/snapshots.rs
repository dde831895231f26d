//! `snapshot`, `rollback` and `fork`. A signal ends these at once, which they are made to survive.

use clap::Subcommand;
use sandbox::internal::{snapshot_notices, snapshot_row};
use sandbox::{Result, Settings};
use serde_json::json;

use crate::console::{Console, size};
use crate::exit_code::FAILED;
use crate::wording::for_this_call;

#[derive(Subcommand)]
pub enum SnapshotAction {
    /// Save the task's files and shell state as they are now
    Save {
        /// Replace a snapshot of that name
        #[arg(long)]
        force: bool,
        /// A name for it
        name: String,
    },
    /// List the task's snapshots
    Ls,
    /// Delete a snapshot
    Rm {
        /// The snapshot
        name: String,
    },
}

pub async fn run(action: SnapshotAction, settings: &Settings, console: &Console) -> Result<u8> {
    let snapshots = settings.manager()?.snapshots();
    match action {
        SnapshotAction::Save { name, force } => {
            let saved = snapshots.force(force).save(&name).await?;
            console.result(json!(saved), saved.notices(), None);
            console.confirm(format_args!("saved the snapshot {name:?}, of {}", size(saved.size())));
        }
        SnapshotAction::Ls => {
            let saved = snapshots.list().await?;
            console.list(&saved, ["NAME", "SAVED", "SIZE"], snapshot_row);
            if !console.json {
                console.notices(&snapshot_notices(&saved));
            }
        }
        SnapshotAction::Rm { name } => {
            snapshots.remove(&name).await?;
            console.result(json!({ "removed": true }), &[], None);
            console.confirm(format_args!("deleted the snapshot {name:?}"));
        }
    }
    Ok(0)
}

pub async fn rollback(
    name: &str,
    discard: bool,
    only: Option<String>,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    let mut snapshots = settings.manager()?.snapshots().discard(discard);
    if let Some(dir) = &only {
        snapshots = snapshots.only(dir);
    }
    let notices = snapshots.rollback(name).await?;
    console.result(json!({ "snapshot": name }), &notices, None);
    console
        .confirm(format_args!("rolled {} back to {name:?}", only.as_deref().unwrap_or("the task")));
    Ok(0)
}

pub async fn fork(
    from: Option<&str>,
    tasks: Vec<String>,
    force: bool,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    let mut forks = settings.manager()?.snapshots().force(force).fork(from, tasks).await?;
    for error in forks.iter_mut().filter_map(|fork| fork.error.as_mut()) {
        *error = error.worded(for_this_call);
    }
    let first_error = forks.iter().find_map(|fork| fork.error.as_ref());
    if console.json {
        let mut json = json!({ "forks": forks });
        if let Some(error) = first_error {
            json["error"] = json!(error);
        }
        console.print_json(&json);
    } else {
        let mut printed = Vec::new();
        for fork in &forks {
            let unprinted: Vec<_> =
                fork.notices.iter().filter(|notice| !printed.contains(*notice)).cloned().collect();
            console.notices(&unprinted);
            printed.extend(unprinted);
            if let Some(error) = &fork.error {
                console.fail(&error.clone().within(format_args!("cannot fork to {:?}", fork.task)));
            } else {
                console.confirm(format_args!("forked to the task {:?}", fork.task));
            }
        }
    }
    Ok(if first_error.is_some() { FAILED } else { 0 })
}
