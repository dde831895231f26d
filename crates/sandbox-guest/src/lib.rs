//! The program that runs inside each sandbox. Internal to `sandbox`: not a stable API.
//!
//! It is built as one static binary, embedded in the host's, and needs nothing of the image but a
//! shell. It has one thread, so that it still answers, and can still kill, at the pid limit.
#![cfg(target_os = "linux")]

mod archives;
mod bridge;
mod census;
mod cgroup;
mod changes;
mod checkpoints;
mod command;
mod environment;
mod file_helper;
mod files;
mod forwarded;
mod freezing;
mod guest;
mod holes;
mod job_log;
mod jobs;
mod late_output;
mod lifetime;
mod limits;
mod mark;
mod network;
mod own_files;
mod own_limits;
mod ports;
mod process_tree;
mod processes;
mod server;
mod shell;
mod snapshots;
mod socket;
mod storage;
mod streams;
mod terminal;
mod users;

use std::process::ExitCode;

/// Runs `boot`, `boot-inherited`, `connect`, `file`, `trees` or `archive`, as the first argument says.
///
/// No word is `serve`, which agents are apt to hand to `pkill -f`.
pub fn main() -> ExitCode {
    let result = match std::env::args().nth(1).as_deref() {
        Some("boot") => server::run(server::Listener::Own),
        Some("boot-inherited") => server::run(server::Listener::OnStdin),
        Some("archive") => archives::run(),
        Some("connect") => bridge::run(),
        Some("file") => file_helper::run(),
        Some("trees") => file_helper::run_on_trees(),
        _ => Err(std::io::Error::other("this program is started by `sandbox`, not by hand")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // In one write, since the host takes the first piece that it gets for the whole reason.
            let reason = format!("sandbox guest: {error}\n");
            eprint!("{reason}");
            ExitCode::FAILURE
        }
    }
}
