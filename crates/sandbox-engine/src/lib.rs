//! What the two adapters for Docker and Podman share: the engines' JSON, their messages, and what
//! goes into a container. Internal to `sandbox`: not a stable API.
//!
//! Start at [`archives::Archives`] and [`roots::ImageCalls`], the calls that an adapter provides. The native runtime
//! shares the code that copies files and reads images.

pub mod archives;
pub mod build;
pub mod container;
pub mod create;
pub mod discovery;
pub mod engine_paths;
mod flatten;
pub mod guest_update;
pub mod image_contents;
pub mod logins;
pub mod networks;
pub mod refusals;
pub mod responses;
pub mod rlimits;
pub mod roots;
pub mod seed;

use std::time::Duration;

use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::capabilities::{Enforcement, RuntimeTraits};
use sandbox_domain::runtime::instance::State;
use sandbox_domain::settings::{Network, Runtime};
use sandbox_domain::{Error, ErrorKind, Result};

/// How long an engine has to show that it is alive.
pub const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// Between SIGTERM and SIGKILL when a sandbox stops.
pub const STOP_GRACE_SECONDS: i32 = 10;

/// What holds of Docker and Podman, reached as `runtime`.
pub const fn traits(runtime: Runtime) -> RuntimeTraits {
    RuntimeTraits {
        runtime,
        is_engineless: false,
        inspects_images: true,
        drives_program: false,
        second_route_to: None,
        runs_elsewhere: false,
        shared_among_hosts: false,
        exclusive_volumes: false,
        needs_network_policy: false,
        takes_kube_settings: false,
        has_disk_for_tmp: true,
        keeps_root: true,
        has_no_daemon: false,
        mounts_open_files: false,
        networks: &[Network::On, Network::Off, Network::Host],
        at_best: Enforcement {
            cpus: true,
            memory: true,
            pids: true,
            disk: true,
            mount_options: true,
        },
    }
}

/// Which of the two is at the other end. Podman copies Docker's interface, but not exactly.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dialect {
    Docker,
    Podman,
}

/// Whether a container is gone after the engine refused to remove it: another removal may be under way, or it may run.
pub async fn after_refused_removal(
    engine: &dyn Engine,
    id: &str,
    force: bool,
    reason: &str,
) -> Result<bool> {
    for wait in 0..60 {
        match engine.inspect(id).await?.map(|instance| instance.state) {
            None => return Ok(true),
            Some(State::Running | State::Paused | State::Starting) if !force => return Ok(false),
            Some(state) if state == State::Removing || refusals::is_being_removed(reason) => {}
            // It ran when the engine refused, and has stopped since.
            Some(_) if !force && refusals::is_running(reason) => return Ok(false),
            Some(_) => break,
        }
        tokio::time::sleep(Duration::from_millis(3 + 10 * wait)).await;
    }
    Err(Error::new(
        ErrorKind::EngineUnavailable,
        format!("the engine did not remove the sandbox: {reason}"),
        "see the engine's log, and try again",
    )
    .caused_by_text(reason))
}
