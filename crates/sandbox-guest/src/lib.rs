//! The program that runs inside each sandbox. Internal to `sandbox`: not a stable API.
//!
//! It is built as one static binary, embedded in the host's, and needs nothing of the image but a
//! shell. It has one thread, so that it still answers, and can still kill, at the pid limit.
//!
//! Start at `server/dispatch.rs`, which hands each request to its feature's directory. `guest.rs` holds the state of all of them.
//!
//! # Connections
//!
//! An engine's exec starts a new process, so `guest connect` joins that stream to the running guest by a socket. On
//! `native` the host owns the socket.
//!
//! # Processes
//!
//! Only `process/children` calls `wait`. Each command's shell is itself a subreaper. While it lives, all that it has
//! started is below it in the process tree, so a kill is complete with no extra process. What outlives the shell is
//! found by an inherited mark, which `process/mark` explains.
//!
//! File operations run in a helper process, which has the given user's rights and may block.
//!
//! # Shells
//!
//! Two shells are started ahead of time. For a command, one of them is fed a program that restores the session and
//! holds the script. Nothing travels in argv, or as a marker in the output. The shell dumps its state before and after
//! the script, and the command saves the difference.
//!
//! If a session has many functions, the waiting shell has read them already. They are not dumped after a script that
//! plainly cannot change one.
//!
//! # An agent's terminal
//!
//! An agent's terminal is a job whose output also feeds the terminal emulator `vt100`. So a new caller gets the screen
//! as it is, and no replay of all that led to it. While nobody is attached, the guest answers the program's queries to
//! its terminal.
//!
//! # Size and build
//!
//! The guest parses DNS itself, since a question takes little code, and a library would be in every sandbox's memory.
//!
//! The build script of `sandbox` builds the guest and embeds it. This crate is a library, and `xtask` an example,
//! because `cargo install --git` allows a repository only one binary.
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
