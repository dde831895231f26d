//! What is done in an open sandbox: commands, files, jobs and ports. Start at `sandbox`.
//!
//! # A command never runs twice
//!
//! A request is sent once. Before that, `reconnect` checks the link with a greeting. So a sandbox that was lost between
//! commands is repaired first, and is not reported as an unknown outcome. On an engine, the greeting is skipped if the
//! link was heard from in the last 10 ms, since no engine stops a sandbox that quickly. After a request is sent, any
//! break is `outcome_unknown`.
//!
//! The one exception is a guest that is frozen for a snapshot or a rollback. It refuses a command at once, and the host
//! sends the command again after the thaw, or to the successor. If the command waited in the guest, nothing could prove
//! afterwards that it had not run.
//!
//! # Services
//!
//! Each sidecar is a task of its own, which the main sandbox's handle opens. The labels of every member hold all the
//! services, so a later call needs no Compose file. The guest runs a service's program and its health check.
//!
//! On an engine, each network of the file is one of the engine's. It is internal unless the task's network is on.

mod agent;
pub mod command;
pub mod detached;
pub mod exchange;
pub mod files;
pub mod forward;
pub mod history;
pub mod job_io;
pub mod jobs;
pub mod login;
pub mod notice_queue;
pub mod opening;
pub mod output;
pub mod pause;
pub mod ports;
mod preparation;
pub mod process;
pub mod publishing;
pub mod reconnect;
pub mod sandbox;
mod served;
mod services;
mod snapshots;
pub mod terminal;
mod transfer;
pub mod watch;
