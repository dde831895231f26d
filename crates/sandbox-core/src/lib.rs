//! The use cases. They gather facts, ask the domain, and act through its ports. Internal to
//! `sandbox`, which exports the part that is stable.
//!
//! Start at [`Task`], which has a method for each use case, and then at [`Sandbox`], which [`Task::open`] returns.
//!
//! - `admin`: status, usage and listing, and acting on a sandbox by its id or on a whole profile.
//! - `build`: getting an image from a Dockerfile.
//! - `guest`: connecting to a guest, requests to it, and the relay.
//! - `lifecycle`: opening, planning, creating, replacing, removing and reaping sandboxes.
//! - `mounts`: checking the host paths that a sandbox mounts.
//! - `network`: a task's rules, and its gate.
//! - `repository`: protecting mounted repositories, and carrying git's state to and from a sandbox's own.
//! - `runtime`: choosing an engine, and the timeouts of its calls.
//! - `services`: the sidecars, networks and volumes of a task that has a Compose file.
//! - `session`: commands, files, jobs and ports in an open sandbox.
//! - `snapshot`: saving, rolling back, forking, and recovering when one of those is cut off.
//! - `state`: a task's records, its lock and its pending notices.
//! - `working_copy`: copying the user's directory in, and bringing its changes back.

mod admin;
mod build;
mod call;
mod context;
mod guest;
mod lifecycle;
mod logging;
mod mounts;
mod network;
mod ports;
mod repository;
mod runtime;
mod services;
mod session;
mod snapshot;
mod stack;
mod state;
mod task;
mod working_copy;

pub use admin::bulk::Handled;
pub use admin::info::Info;
pub use admin::list::Listing;
pub use admin::overview::{Overview, PendingChanges};
pub use admin::usage::Usage;
pub use call::Call;
pub use context::Context;
pub use guest::errors::on_the_host;
pub use guest::relay::RelayLink;
pub use lifecycle::reap::Reaped;
pub use network::handle::Network;
pub use network::rules::{Allowlist, Decision, Rules};
pub use ports::{Gates, Relay, SandboxAddress};
pub use session::command::{Command, MAX_SCRIPT};
pub use session::detached::{Attached, Detached};
pub use session::files::{FileInfo, FileKind, Files};
pub use session::forward::Forward;
pub use session::job_io::{Excerpt, Whereabouts};
pub use session::jobs::Job;
pub use session::output::{Outcome, Output, gap, with_gap};
pub use session::pause::AtDeadline;
pub use session::ports::Port;
pub use session::process::{Control, Event, Process};
pub use session::sandbox::Sandbox;
pub use session::watch::{FileChange, FileEvent, Watch};
pub use snapshot::handle::Snapshots;
pub use snapshot::results::{Fork, Snapshot};
pub use task::Task;
pub use working_copy::changes::Changes;
