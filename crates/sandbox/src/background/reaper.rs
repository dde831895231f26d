//! Starts the reaper now and then, when a sandbox is opened. What it removes is decided in the domain's `lifecycle::reap`.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sandbox_core::Context;
use sandbox_domain::lifecycle::reap::REAP_INTERVAL;
use sandbox_domain::state::identity::{Label, digest};

use super::job::{BackgroundJob, Helper, Work};
use crate::host::LocalHost;
use crate::manager::{Manager, Reap};

/// Has an empty file for each profile, whose mtime is when that was last reaped.
const DIR: &str = "reaped";

/// Starts reaping the profile in the background, unless that was done lately.
pub fn reap_if_due(manager: &Manager, host: &LocalHost, helper: Option<&Helper>) {
    let Context { identity, choices, .. } = manager.task.context();
    let label = identity.namespace.label(Label::Agent);
    let name = digest(&[identity.profile.as_str().as_bytes(), label.as_bytes()]);
    let interval = Duration::from_millis(REAP_INTERVAL.min(manager.keep_stopped).0);
    let last = host.state_dir.join(DIR).join(&name).metadata().and_then(|file| file.modified());
    if last.is_ok_and(|last| last.elapsed().is_ok_and(|passed| passed < interval)) {
        return;
    }
    // Unless the time can be noted, every call would start a reaper.
    let note = |dir: PathBuf| File::create(dir.join(name))?.set_modified(SystemTime::now());
    if !host.private_dir(DIR).is_ok_and(|dir| note(dir).is_ok()) {
        return;
    }
    if let Some(helper) = helper {
        let job =
            BackgroundJob::new(host, identity, Work::Reap { keep_stopped: manager.keep_stopped });
        BackgroundJob { choices: choices.clone(), ..job }.detach(helper);
    } else {
        tokio::spawn(reap(manager.clone()));
    }
}

/// Reaps the profile once, and logs what came of it.
pub async fn reap(manager: Manager) {
    let reaped = manager.reap(Reap::default()).await;
    for error in &reaped.failures {
        tracing::info!(%error, "the reaper failed at something");
    }
    let sandboxes: Vec<_> = reaped.removed.iter().map(|info| info.name()).collect();
    tracing::info!(?sandboxes, volumes = ?reaped.volumes, images = ?reaped.images, "reaped");
}
