//! Starting the reaper now and then, when a sandbox is opened. What it takes is decided in the domain's `lifecycle::reap`.

use std::time::{Duration, SystemTime};

use sandbox_domain::lifecycle::reap::SWEEP_INTERVAL;
use sandbox_domain::state::identity::digest;

use super::job::{BackgroundJob, Helper, Work};
use crate::host::LocalHost;
use crate::manager::{Manager, Reap};

/// Starts a sweep of the profile, unless there was one lately.
pub fn reap_if_due(manager: &Manager, host: &LocalHost, helper: Option<&Helper>) {
    let identity = &manager.task.context().identity;
    let name = digest(&[
        identity.profile.as_str().as_bytes(),
        identity.namespace.label(sandbox_domain::state::identity::Label::Agent).as_bytes(),
    ]);
    let interval = Duration::from_millis(SWEEP_INTERVAL.min(manager.keep_stopped).0);
    let last = std::fs::metadata(host.state_dir.join("reaped").join(&name))
        .and_then(|metadata| metadata.modified());
    if last.is_ok_and(|last| last.elapsed().is_ok_and(|passed| passed < interval)) {
        return;
    }
    let is_noted = host.private_dir("reaped").is_ok_and(|dir| {
        std::fs::File::create(dir.join(name))
            .and_then(|file| file.set_modified(SystemTime::now()))
            .is_ok()
    });
    match helper {
        _ if !is_noted => {}
        Some(helper) => {
            let work = Work::Reap { keep_stopped: manager.keep_stopped };
            BackgroundJob {
                state_dir: host.state_dir.clone(),
                identity: identity.clone(),
                choices: manager.task.context().choices.clone(),
                work,
            }
            .detach(helper);
        }
        None => {
            tokio::spawn(reap(manager.clone()));
        }
    }
}

/// Sweeps the profile once, and logs what came of it.
pub async fn reap(manager: Manager) {
    let reaped = manager.reap(Reap::default()).await;
    for error in &reaped.failures {
        tracing::info!(%error, "the reaper failed at something");
    }
    let sandboxes: Vec<_> = reaped.removed.iter().map(|info| info.name()).collect();
    tracing::info!(?sandboxes, volumes = ?reaped.volumes, images = ?reaped.images, "reaped");
}
