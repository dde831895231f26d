//! Running a program with no shell, with the user and the variables that `docker exec` would give it.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, ExitCode, Stdio};

use sandbox_protocol::{Exec, Failure, FailureKind, Mode};

use super::login_path;
use crate::best_effort::best_effort;
use crate::guest::Guest;
use crate::process::stream::Stream;
use crate::shell::dump;
use crate::shell::launch::Launch;
use crate::shell::pool::Shell;
use crate::storage::state_files::PROGRAM;

/// The launch of `words`, each of which a NUL ends.
pub fn launch(guest: &Guest, exec: Exec, words: Vec<u8>) -> Result<Launch, Failure> {
    let user = guest.users.as_an_engine_would(exec.user.as_deref())?;
    if exec.workdir.is_none() {
        // If it cannot be made, the start says so.
        best_effort(std::fs::create_dir_all(user.expand(&exec.cwd)));
    }
    let mut launch = Launch::bare(guest.shells.kind(), user, exec, words);
    launch.choose_dir(&guest.sessions)?;
    Ok(launch)
}

/// The process that is to run `launch`: its own program if it is direct, and otherwise a shell.
pub fn process_for(guest: &Guest, launch: &Launch) -> Result<Shell, Failure> {
    if !launch.exec.direct {
        return guest.shells.take(&launch.user, &launch.preload);
    }
    start(guest, launch, None)
}

/// Starts the program of a direct `launch`. `terminal` is the screen and the child's end of one to run it on.
pub fn start(
    guest: &Guest,
    launch: &Launch,
    terminal: Option<(Stream, OwnedFd)>,
) -> Result<Shell, Failure> {
    let words = launch.script.strip_suffix(b"\0").unwrap_or_default();
    let mut words = words.split(|byte| *byte == 0).map(OsStr::from_bytes);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(launch.dir()).env_clear();
    command.env("HOME", &launch.user.home).envs(&guest.image_env);
    if launch.exec.detached.is_some() {
        command.env("USER", &launch.user.name).env("LOGNAME", &launch.user.name);
    }
    let given = launch.exec.env.0.iter().chain(&launch.exec.overrides.0);
    command.envs(given.map(|(name, value)| (name, value)));
    if launch.exec.detached.is_some() {
        login_path::pass_on(&mut command);
    }
    let terminal = terminal.as_ref();
    spawn(guest, launch, command, terminal).or_else(|failure| {
        // As under a shell or an engine, a program that cannot be run is a result.
        let status = match failure.kind {
            FailureKind::NotFound => "127",
            FailureKind::PermissionDenied => "126",
            _ => return Err(failure),
        };
        let mut report = Command::new(PROGRAM);
        report.args(["not-run", status, &failure.to_string()]);
        spawn(guest, launch, report, terminal)
    })
}

fn spawn(
    guest: &Guest,
    launch: &Launch,
    mut command: Command,
    terminal: Option<&(Stream, OwnedFd)>,
) -> Result<Shell, Failure> {
    let failed = |error| Failure::io("cannot make a command's pipes", error);
    let as_user = launch.user.impersonate();
    let (feed, _) = Stream::to_child().map_err(failed)?;
    let (stdin, child_stdin) = Stream::to_child().map_err(failed)?;
    let (mut stdout, child_stdout) = Stream::from_child().map_err(failed)?;
    let (stderr, mut child_stderr): (_, OwnedFd) = Stream::from_child().map_err(failed)?;
    let dumps = dump::new_file().map_err(failed)?;
    drop(as_user);
    if launch.exec.one_stream || launch.exec.mode == Mode::Job {
        child_stderr = child_stdout.try_clone().map_err(failed)?;
    }
    command.stdin(if launch.exec.stdin { child_stdin.into() } else { Stdio::null() });
    command.stdout(child_stdout).stderr(child_stderr);
    if let Some((screen, terminal)) = terminal {
        let again = || terminal.try_clone().map_err(failed);
        command.stdin(again()?).stdout(again()?).stderr(again()?);
        stdout = screen.duplicate().map_err(failed)?;
    }
    let child = guest.processes.spawn(command, &launch.user, &[], terminal.is_some())?;
    Ok(Shell { child, feed, stdin, stdout, stderr, dumps })
}

/// `guest not-run STATUS MESSAGE`: stands in for a program that could not be started.
pub fn report_not_run() -> ExitCode {
    let mut words = std::env::args().skip(2);
    let status = words.next().and_then(|status| status.parse().ok()).unwrap_or(126);
    eprintln!("sandbox: {}", words.next().unwrap_or_default());
    ExitCode::from(status)
}
