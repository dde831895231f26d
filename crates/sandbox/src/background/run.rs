//! Carries out a background job, in the process that was started for it.

use std::io::Write;
use std::sync::Arc;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox_core::{Call, Task};
use sandbox_domain::Result;

use super::job::{BackgroundJob, Work};
use super::{log, reaper, watchdog};
use crate::engines::Adapters;
use crate::host::LocalHost;
use crate::manager::Manager;
use crate::relay;

/// The highest soft limit on open files that macOS accepts, although it calls the hard one unlimited.
const MAX_FILES_ON_MACOS: u64 = 10_240;

/// Does the job that is on stdin, and gives the process's exit code. A failure's cause goes to its log and to stderr.
pub async fn run_background_job() -> u8 {
    let outcome = match serde_json::from_reader(std::io::stdin().lock()) {
        Ok(job) => run(job).await.map_err(|error| error.to_string()),
        Err(error) => Err(format!("the job cannot be read: {error}")),
    };
    let Err(cause) = outcome else { return 0 };
    tracing::error!("{cause}");
    // Whoever started this may have ended.
    let _ = writeln!(std::io::stderr(), "{cause}");
    1
}

async fn run(BackgroundJob { state_dir, identity, choices, work }: BackgroundJob) -> Result<()> {
    // A state directory that was deleted meanwhile must not come back.
    if !state_dir.exists() {
        return Ok(());
    }
    let name = match work {
        Work::Relay { .. } | Work::Publish { .. } => "relay",
        Work::Reap { .. } | Work::Recover { .. } => "reaper",
        #[cfg(feature = "gate")]
        Work::Gate => "gate",
    };
    log::install(&state_dir, name, identity.name());
    let files = getrlimit(Resource::Nofile);
    let max_files = Rlimit { current: files.maximum.or(Some(MAX_FILES_ON_MACOS)), ..files };
    // A core file would hold what passes through, secrets too.
    let no_core = Rlimit { current: Some(0), maximum: Some(0) };
    for (resource, limit) in [(Resource::Nofile, max_files), (Resource::Core, no_core)] {
        if let Err(error) = setrlimit(resource, limit) {
            tracing::warn!(%error, ?resource, "cannot set a limit");
        }
    }
    let host = LocalHost { state_dir: state_dir.clone() };
    let caller = Arc::new(crate::caller::capture());
    let call = Call { caller: caller.clone(), ..Call::default() };
    let task =
        Task::new(Adapters { state_dir, caller, own: None }.into_context(identity, choices, call));
    match work {
        Work::Relay { socket, destination } => {
            relay::serve(&task, &host, &socket, &destination).await
        }
        #[cfg(feature = "gate")]
        Work::Gate => crate::gates::serve(&task, &host).await,
        Work::Publish { address, ports } => task.publish(&address, &ports).await,
        Work::Recover { has_services } => {
            watchdog::recover(&task, &host, has_services).await;
            Ok(())
        }
        Work::Reap { keep_stopped } => {
            reaper::reap(Manager { task, keep_stopped }).await;
            Ok(())
        }
    }
}
