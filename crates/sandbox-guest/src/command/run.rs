//! Running a script in a shell, until that shell exits.

use std::rc::Rc;
use std::time::Duration;

use rustix::process::Signal;
use sandbox_protocol::{Ending, Failure, FailureKind, Finding, Finished};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::late_output::LeftoverProcesses;
use crate::best_effort::best_effort;
use crate::guest::Guest;
use crate::process::children::Child;
use crate::process::stream::Stream;
use crate::shell::dump::{Report, State};
use crate::shell::launch::Launch;
use crate::shell::pool::Shell;

/// How a shell ended, and what it reported.
pub struct ShellExit {
    pub finished: Finished,
    pub report: Report,
    /// The state that its script began in.
    pub start: Option<Rc<State>>,
}

/// Feeds `launch` to `shell`, and passes on its input and output. The command is over when its process exits,
/// whoever still holds its pipes.
pub async fn run(
    guest: &Guest,
    launch: &mut Launch,
    shell: Shell,
    input: impl AsyncFnOnce(Stream),
    on_stdout: impl AsyncFnMut(&[u8]),
    on_stderr: impl AsyncFnMut(&[u8]),
    cancelled: impl Future<Output = ()>,
) -> ShellExit {
    let Shell { child, feed, stdin, stdout, stderr, dumps } = shell;
    let started = Instant::now();
    let counters = guest.limits.counters();
    let refusals = guest.network.refusals.mark();
    let cut_off = watch::Sender::new(false);
    let fingerprint = guest.start_cache.fingerprint(launch);
    let known_start = guest.start_cache.known(fingerprint);
    let program = launch.take_program(known_start.is_some());
    let leftovers = LeftoverProcesses::of(&child, &stdin);
    let feed = async {
        best_effort(feed.write_all(&program).await);
        drop(program);
        drop(feed);
        input(stdin).await;
        std::future::pending().await
    };
    let supervise = async {
        let ending = tokio::select! {
            biased;
            ending = feed => ending,
            ending = wait_or_kill(&child, launch.exec.timeout_ms, cancelled) => ending,
        };
        let duration = started.elapsed();
        // `cut_off` closes when both pipes have, which is at once if nothing was left behind.
        let late_output = tokio::select! {
            biased;
            () = cut_off.closed() => None,
            finding = leftovers.wait() => finding,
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
    let start =
        known_start.or_else(|| Some(guest.start_cache.note(fingerprint, launch, dumped_start?)));
    let mut findings = guest.limits.findings(counters, ending != Ending::Exited(0));
    let killed = Signal::KILL.as_raw() as u8;
    if findings.contains(&Finding::MemoryLimit)
        && [Ending::Signaled(killed), Ending::Exited(128 + killed)].contains(&ending)
    {
        ending = Ending::OutOfMemory;
    }
    findings.extend(late_output);
    findings.extend(launch.findings.iter().cloned());
    findings.extend(launch.missing_cwd(&report));
    findings.extend(guest.network.refusals.since(refusals));
    let finished = Finished {
        git_fingerprints: Vec::new(),
        ending,
        duration_ms: duration.as_millis() as u64,
        cwd: report.cwd().unwrap_or_else(|| launch.dir()),
        findings,
    };
    ShellExit { finished, report, start }
}

/// Waits for `child`, and ends its whole tree at the time-out or on cancellation.
async fn wait_or_kill(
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

/// The failure to give if the shell ended before its script, since its own exit status must not pass for the command's.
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
    let message =
        format!("the command did not start: its shell {how} while it restored the session");
    Some(Failure::new(kind, message))
}
