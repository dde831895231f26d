//! A process that waits for this one to end, and then carries what its private sandboxes have left in their git directories.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::process::ChildStdin;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use sandbox_core::Task;
use sandbox_domain::ports::Documents;

use super::job::{BackgroundJob, Helper, Work};
use crate::host::LocalHost;

/// A process that dies may close its pipe a moment before it gives up its locks.
const DYING_TIME: Duration = Duration::from_millis(100);

/// The pipe to each state directory's watchdog.
static PIPES: Mutex<BTreeMap<PathBuf, Option<ChildStdin>>> = Mutex::new(BTreeMap::new());

/// Starts one, unless this process has one. Without it, the next call in that repository or the reaper does its work.
pub fn start(task: &Task, host: &LocalHost, helper: &Helper) {
    let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Entry::Vacant(entry) = pipes.entry(host.state_dir.clone()) {
        match BackgroundJob::new(host, &task.context().identity, Work::Recover).start_held(helper) {
            Ok((pipe, _)) => drop(entry.insert(pipe)),
            Err(error) => tracing::debug!(%error, "the watchdog did not start"),
        }
    }
}

/// Does its work, now that its caller has ended.
pub async fn recover(task: &Task, host: &LocalHost) {
    if host.private_names().is_empty() {
        return;
    }
    tokio::time::sleep(DYING_TIME).await;
    for error in task.clear_leftovers().await {
        tracing::warn!(%error);
    }
}
