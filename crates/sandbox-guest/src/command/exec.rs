//! Running one command to its end.

use std::rc::Rc;
use std::time::Duration;

use rustix::process::Signal;
use sandbox_protocol::{
    Channel, Ending, Exec, Failure, FailureKind, Finding, Finished, Mode, Reply,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::late_output::Stragglers;
use super::terminal;
use crate::guest::Guest;
use crate::jobs::requests;
use crate::process::children::{Child, pid_limit};
use crate::process::stream::{Stream, read_input};
use crate::shell::{Launch, Report, Shell, State, Trouble};

/// The host's limit is 16 MiB, and quoting words can make a script four times as long.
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
    guest.network.equip(&mut exec);
    let launch = Launch::prepare(guest, exec, script).await?;
    match launch.exec.mode {
        Mode::Job => requests::start(guest, launch),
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

async fn foreground(
    guest: &Rc<Guest>,
    mut launch: Launch,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let Channel { sender, receiver } = channel;
    let shell = guest.shells.take(guest, &launch.user, &launch.primer)?;
    let has_input = launch.exec.stdin;
    let input = async |stdin: Stream| {
        if has_input && !read_input(receiver, async |bytes| stdin.write_all(bytes).await).await {
            // Input that was cut short must not look complete to the command.
            std::future::pending::<()>().await;
        }
    };
    let stdout = async |bytes: &[u8]| drop(sender.data(bytes).await);
    let stderr = async |bytes: &[u8]| drop(sender.diagnostic(bytes).await);
    let Ran { mut finished, report, start } =
        run(guest, &mut launch, shell, input, stdout, stderr, sender.interrupted()).await;
    // Starting a shell holds the guest up, so it is done while the result is on its way.
    guest.shells.replenish(guest, &launch.user, &launch.primer);
    if let Some(failure) = not_started(&finished, &report) {
        return Err(failure);
    }
    if matches!(finished.ending, Ending::Exited(_)) && !launch.exec.fresh {
        finished.findings.extend(commit(guest, &launch, report, start));
    }
    Ok(Reply::Finished(finished))
}

/// The shell's own exit status must not pass for that of a command that it never came to.
pub fn not_started(finished: &Finished, report: &Report) -> Option<Failure> {
    let (kind, how) = match finished.ending {
        _ if !report.never_began() => return None,
        Ending::TimedOut | Ending::Cancelled => return None,
        Ending::OutOfMemory => {
            (FailureKind::LimitExceeded, "was killed for the memory limit".into())
        }
        Ending::Exited(code) => (FailureKind::NotStarted, format!("exited with {code}")),
        Ending::Signaled(signal) => {
            (FailureKind::NotStarted, format!("was killed by signal {signal}"))
        }
    };
    Some(Failure::new(
        kind,
        format!("the command did not start: its shell {how} while it restored the session"),
    ))
}

/// Saves what one command changed, or says why not.
fn commit(
    guest: &Guest,
    launch: &Launch,
    report: Report,
    start: Option<Rc<State>>,
) -> Option<Finding> {
    let why = match report.trouble {
        Some(Trouble::TooLarge) => "which is over 8 MiB",
        Some(Trouble::Unwritable) => "which the shell could not write, as under `ulimit -f`",
        Some(Trouble::Refused) | None => {
            let changes = launch.changes(&report.before?.dir, &*start?, report.after?);
            return guest.sessions.update(&launch.user, &launch.exec.session, changes);
        }
    };
    Some(Finding::Skipped { what: format!("saving the shell state, {why}") })
}

/// A command that is over.
pub struct Ran {
    pub finished: Finished,
    pub report: Report,
    /// The state that its script began in.
    pub start: Option<Rc<State>>,
}

/// Feeds `launch` to `shell` and sees it through. The command is over when its process exits,
/// whoever still holds its pipes.
pub async fn run(
    guest: &Rc<Guest>,
    launch: &mut Launch,
    shell: Shell,
    input: impl AsyncFnOnce(Stream),
    on_stdout: impl AsyncFnMut(&[u8]),
    on_stderr: impl AsyncFnMut(&[u8]),
    cancelled: impl Future<Output = ()>,
) -> Ran {
    let Shell { child, feed, stdin, stdout, stderr, dumps } = shell;
    let (started, counters) = (Instant::now(), guest.limits.counters());
    let refusals = guest.network.refusals.mark();
    let cut_off = watch::Sender::new(false);
    let fingerprint = guest.starts.fingerprint(launch);
    let known_start = guest.starts.known(fingerprint);
    let program = launch.take_program(known_start.is_some());
    let stragglers = Stragglers::of(&child, &stdin);
    let feed = async {
        let _ = feed.write_all(&program).await;
        drop(program);
        drop(feed);
        input(stdin).await;
        std::future::pending().await
    };
    let supervise = async {
        let ending = tokio::select! {
            biased;
            ending = feed => ending,
            ending = watch_over(&child, launch.exec.timeout_ms, cancelled) => ending,
        };
        let duration = started.elapsed();
        // `cut_off` closes when both pipes have, which is at once if nothing was left behind.
        let late_output = tokio::select! {
            biased;
            () = cut_off.closed() => None,
            finding = stragglers.wait() => finding,
        };
        cut_off.send_replace(true);
        (ending, duration, late_output)
    };
    let ((mut ending, duration, late_output), (), ()) = tokio::join!(
        supervise,
        stdout.pump(cut_off.subscribe(), on_stdout),
        stderr.pump(cut_off.subscribe(), on_stderr),
    );

    let mut report = Report::read(&dumps);
    let dumped_start = report.before.as_mut().and_then(|before| before.state.take());
    let start = known_start.or_else(|| Some(guest.starts.note(fingerprint, launch, dumped_start?)));
    let mut findings = guest.limits.findings(counters, ending != Ending::Exited(0));
    let killed = Signal::KILL.as_raw() as u8;
    if findings.contains(&Finding::MemoryLimit)
        && [Ending::Signaled(killed), Ending::Exited(128 + killed)].contains(&ending)
    {
        ending = Ending::OutOfMemory;
    }
    findings.extend(late_output);
    findings.extend(launch.findings.iter().cloned());
    findings.extend(launch.mishap(&report));
    findings.extend(guest.network.refusals.since(refusals));
    let finished = Finished {
        ending,
        duration_ms: duration.as_millis() as u64,
        cwd: report.cwd().unwrap_or_else(|| launch.dir()),
        findings,
    };
    Ran { finished, report, start }
}

/// Waits for `child`, and ends its whole tree at the time-out or on cancellation.
pub async fn watch_over(
    child: &Child,
    timeout_ms: Option<u64>,
    cancelled: impl Future<Output = ()>,
) -> Ending {
    let ending = tokio::select! {
        biased;
        ending = child.wait() => return ending,
        () = cancelled => Ending::Cancelled,
        () = sleep(Duration::from_millis(timeout_ms.unwrap_or(0))), if timeout_ms.is_some() => Ending::TimedOut,
    };
    child.kill_tree().await;
    ending
}
