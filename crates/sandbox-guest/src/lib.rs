//! The program that runs inside each sandbox. Internal to `sandbox`: not a stable API.
//!
//! It is built as one static binary, embedded in the host's, and needs nothing of the image but a
//! shell. It has one thread, so that it still answers, and can still kill, at the pid limit.
//!
//! Start at `server/dispatch.rs`, which hands each request to its feature's directory. `guest.rs` holds the state of all of them.
#![cfg(target_os = "linux")]

mod archive;
mod best_effort;
mod command;
mod detached;
mod files;
mod guest;
mod jobs;
mod network;
mod ports;
mod process;
mod resources;
mod server;
mod service;
mod shell;
mod snapshot;
mod storage;
mod users;
mod working_copy;

use std::process::ExitCode;

/// Runs `boot`, `boot-inherited`, `connect`, `file`, `trees`, `archive`, `git`, `lfs` or `not-run`, as the first argument says.
///
/// None of these is called `serve`, which agents are apt to hand to `pkill -f`.
pub fn main() -> ExitCode {
    let result = match std::env::args().nth(1).as_deref() {
        Some("boot") => server::listener::run(server::listener::SocketSource::Own),
        Some("boot-inherited") => server::listener::run(server::listener::SocketSource::OnStdin),
        Some("archive") => archive::run(),
        Some("connect") => server::bridge::run(),
        Some("file") => files::operations::run(),
        Some("git") => working_copy::git::run(),
        Some("lfs") => working_copy::lfs::run(),
        Some("not-run") => return command::direct::report_not_run(),
        Some("trees") => snapshot::run(),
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
