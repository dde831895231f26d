//! Serving `Request::Exec`: a command in the foreground, or the start of a job or a terminal.

use std::cell::Cell;
use std::rc::Rc;

use sandbox_protocol::{Channel, Ending, Exec, Failure, FailureKind, Finding, Mode, Reply};

use super::run::{ShellExit, not_started, run};
use super::{direct, login, programs, terminal, terminal_type};
use crate::best_effort::best_effort;
use crate::guest::Guest;
use crate::process::children::pid_limit;
use crate::process::signals::Recipient;
use crate::process::stream::{Stream, read_input};
use crate::shell::dump::{DumpProblem, Report, State};
use crate::shell::launch::Launch;
use crate::{detached, jobs};

/// The longest script. The host's limit is 16 MiB, and quoting words can make a script four times as long.
const MAX_SCRIPT: u64 = 80 << 20;

pub async fn serve(
    guest: &Rc<Guest>,
    mut exec: Exec,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let script = read_script(exec.script_len, channel).await?;
    if guest.limits.free_pids() == Some(0) {
        return Err(pid_limit());
    }
    guest.network.add_variables(&mut exec);
    // If this fails, the shell says which command it does not find.
    best_effort(programs::link(&exec.programs));
    if exec.on_terminal || matches!(exec.mode, Mode::Terminal { .. }) {
        terminal_type::replace_if_unknown(&mut exec.overrides.0, &guest.env);
    }
    let launch = prepare(guest, exec, script).await?;
    match launch.exec.mode {
        _ if launch.exec.detached.is_some() => {
            detached::requests::start(guest, launch, &channel.sender).await
        }
        Mode::Job => jobs::attach::to_new(&*jobs::requests::start(guest, launch)?, channel).await,
        Mode::Terminal { rows, columns } => {
            terminal::serve(guest, launch, rows, columns, channel).await
        }
        Mode::Foreground => foreground(guest, launch, channel).await,
    }
}

async fn read_script(length: u64, channel: &mut Channel) -> Result<Vec<u8>, Failure> {
    let failure = || Failure::new(FailureKind::InvalidInput, "the script did not arrive whole");
    if length > MAX_SCRIPT {
        return Err(failure());
    }
    channel.receiver.exactly(length as usize).await.map_err(|_| failure())
}

/// Finds the user, the login, the session's state and the directory that the command starts from.
async fn prepare(guest: &Guest, exec: Exec, script: Vec<u8>) -> Result<Launch, Failure> {
    if exec.direct {
        login::keep_first(guest).await;
        return direct::launch(guest, exec, script);
    }
    let user = guest.users.resolve(exec.user.as_deref())?;
    let mut launch = Launch::bare(guest.shells.kind(), user, exec, script);
    let Launch { user, exec, findings, forwarded, .. } = &mut launch;
    if exec.fresh {
        let login = login::for_fresh_command(guest, user, exec, findings).await?;
        launch.set_state(login, Default::default());
    } else {
        let login = login::for_session(guest, user, &exec.session, findings).await?;
        let session = guest.sessions.changes(user, &exec.session, forwarded, findings)?;
        launch.set_state(login, session);
    }
    launch.choose_dir(&guest.sessions)?;
    Ok(launch)
}

async fn foreground(
    guest: &Guest,
    mut launch: Launch,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let Channel { sender, receiver } = channel;
    let shell = direct::process_for(guest, &launch)?;
    let _listed = launch.exec.reports_pid.then(|| {
        guest.signals.list(&shell.child, Recipient::of(&launch.script, launch.exec.direct))
    });
    if launch.exec.reports_pid {
        let pid = shell.child.pid.as_raw_pid().unsigned_abs();
        best_effort(sender.message(&Reply::Spawned { pid, on_terminal: false }).await);
    }
    let sudo_has_failed = Cell::new(false);
    let watch = |bytes: &[u8]| sudo_has_failed.set(sudo_has_failed.get() || is_from_sudo(bytes));
    let has_input = launch.exec.stdin;
    let input = async |stdin: Stream| {
        if has_input && !read_input(receiver, async |bytes| stdin.write_all(bytes).await).await {
            // Input that was cut short must not look complete to the command.
            std::future::pending::<()>().await;
        }
    };
    let stdout = async |bytes: &[u8]| {
        watch(bytes);
        best_effort(sender.data(bytes).await);
    };
    let stderr = async |bytes: &[u8]| {
        watch(bytes);
        best_effort(sender.diagnostic(bytes).await);
    };
    let ShellExit { mut finished, report, start } =
        run(guest, &mut launch, shell, input, stdout, stderr, sender.interrupted()).await;
    if sudo_has_failed.get() && rustix::thread::no_new_privs() == Ok(true) {
        finished.findings.push(Finding::NoPrivileges);
    }
    if launch.exec.direct {
        return Ok(Reply::Finished(finished));
    }
    // Starting a shell holds the guest up, so it is done while the result is on its way.
    guest.shells.replenish(&launch.user, &launch.preload);
    if let Some(failure) = not_started(&finished, &report) {
        return Err(failure);
    }
    if matches!(finished.ending, Ending::Exited(_)) && !launch.exec.fresh {
        finished.findings.extend(commit(guest, &launch, report, start));
    }
    Ok(Reply::Finished(finished))
}

/// Whether a piece of output has what `sudo` says when it cannot become root. That is short, so long pieces are not searched.
fn is_from_sudo(output: &[u8]) -> bool {
    let complaints = [&b"\"no new privileges\" flag is set"[..], b"effective uid is not 0, is"];
    output.len() < 2048 && complaints.iter().any(|it| memchr::memmem::find(output, it).is_some())
}

/// Saves what one command changed, or says why not.
fn commit(
    guest: &Guest,
    launch: &Launch,
    report: Report,
    start: Option<Rc<State>>,
) -> Option<Finding> {
    let why = match report.problem {
        Some(DumpProblem::TooLarge) => "which is over 8 MiB",
        Some(DumpProblem::Unwritable) => "which the shell could not write, as under `ulimit -f`",
        Some(DumpProblem::Refused) | None => {
            let changes = launch.changes(&report.before?.dir, &*start?, report.after?);
            return guest.sessions.update(&launch.user, &launch.exec.session, changes);
        }
    };
    Some(Finding::Skipped { what: format!("saving the shell state, {why}") })
}
