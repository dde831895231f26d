//! What is done in an open sandbox: commands, files, jobs and ports. Start at `sandbox`.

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
