//! A process that waits for this one to end, and then clears up after its private sandboxes: their git directories, networks and volumes.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;
use std::process::ChildStdin;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use sandbox_core::Task;
use sandbox_domain::ports::Documents;
use sandbox_domain::settings::Tag;

use super::job::{BackgroundJob, Helper, Work};
use crate::host::LocalHost;

/// A process that dies may close its pipe a moment before it gives up its locks.
const DYING_TIME: Duration = Duration::from_millis(100);
/// How long a service may take to end, once its caller has.
const STOP_SECONDS: u32 = 15;

/// The pipe to each state directory's watchdog, by whether that looks for services too.
static PIPES: Mutex<BTreeMap<(PathBuf, bool), Option<ChildStdin>>> = Mutex::new(BTreeMap::new());

/// Starts one, unless this process has one. Without it, the next call in that repository or the reaper does its work.
pub fn start(task: &Task, host: &LocalHost, helper: &Helper, has_services: bool) {
    let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Entry::Vacant(entry) = pipes.entry((host.state_dir.clone(), has_services)) {
        let mut job =
            BackgroundJob::new(host, &task.context().identity, Work::Recover { has_services });
        // They say which engine has the services.
        job.choices.given = task
            .context()
            .choices
            .given
            .only(|it| it.key == "runtime" || it.is(Tag::ReachesEngine));
        match job.start_held(helper) {
            Ok((pipe, _)) => drop(entry.insert(pipe)),
            Err(error) => tracing::debug!(%error, "the watchdog did not start"),
        }
    }
}

/// Does its work, now that its caller has ended.
pub async fn recover(task: &Task, host: &LocalHost, has_services: bool) {
    if !host.private_names().is_empty() {
        tokio::time::sleep(DYING_TIME).await;
        for error in task.clear_leftovers().await {
            tracing::warn!(%error);
        }
    }
    for _ in (0..STOP_SECONDS).filter(|_| has_services) {
        if !task.clear_services().await {
            break;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
