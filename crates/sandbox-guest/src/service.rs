//! Serving `Request::Main`: starting the image's own program, starting it again, and waiting until it is ready.

use std::rc::Rc;
use std::time::Duration;

use rustix::process::Pid;
use sandbox_protocol::services::{HealthCheck, MainProcess, Milestone};
use sandbox_protocol::{Ending, Exec, Failure, Mode, Reply, Sender};
use tokio::time::{Instant, sleep};

use crate::best_effort::best_effort;
use crate::command::run::run;
use crate::command::{direct, login};
use crate::guest::Guest;
use crate::jobs;
use crate::jobs::table::JobEntry;
use crate::process::tree;
use crate::shell::launch::Launch;

/// Under Docker, the first `exec` comes about this long after the start, so a task may count on what its entrypoint does until then.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(60);
/// How much of a program's output a failure quotes.
const MAX_QUOTED: usize = 2000;

pub async fn serve(
    guest: &Rc<Guest>,
    process: MainProcess,
    until: Milestone,
    sender: &Sender,
) -> Result<Reply, Failure> {
    let process = Rc::new(process);
    if guest.main_job.started.get().is_none() {
        guest.main_job.started.set(Some(Instant::now()));
        if process.words.is_empty() {
            guest.main_job.is_over.set(true);
        } else {
            login::keep_first(guest).await;
            let first = start(guest, &process).inspect_err(|_| guest.main_job.started.set(None))?;
            tokio::task::spawn_local(supervise(guest.clone(), process.clone(), first));
        }
    }
    tokio::select! {
        reached = reach(guest, &process, until) => {
            Ok(reached.map_or_else(|reason| Reply::MainFailed { reason }, |()| Reply::Done))
        }
        () = sender.interrupted() => Ok(Reply::Done),
    }
}

fn launch(
    guest: &Guest,
    process: &MainProcess,
    words: &[String],
    mode: Mode,
) -> Result<Launch, Failure> {
    let (cwd, env) = (guest.start.clone(), process.env.clone());
    let mut exec = Exec { mode, cwd, env, direct: true, one_stream: true, ..Exec::default() };
    guest.network.add_variables(&mut exec);
    direct::launch(guest, exec, words.iter().flat_map(|word| word.bytes().chain([0])).collect())
}

fn start(guest: &Rc<Guest>, process: &MainProcess) -> Result<Rc<JobEntry>, Failure> {
    let entry = jobs::requests::start(guest, launch(guest, process, &process.words, Mode::Job)?)?;
    guest.main_job.entry.replace(Some(entry.clone()));
    Ok(entry)
}

fn ending_of(entry: &JobEntry) -> Option<Ending> {
    entry.job.borrow().finished.as_ref().map(|finished| finished.ending)
}

/// Starts it again as its policy says, with the delays that Docker has. One whose job was killed stays down.
async fn supervise(guest: Rc<Guest>, process: Rc<MainProcess>, mut entry: Rc<JobEntry>) {
    let mut delay = Duration::from_millis(100);
    for restarts in 0.. {
        let began = Instant::now();
        best_effort(entry.job.subscribe().wait_for(|job| !job.running).await);
        let is_due = match ending_of(&entry) {
            None | Some(Ending::Cancelled) => false,
            Some(Ending::Exited(0)) => process.restarts_after_success,
            Some(_) => true,
        };
        if !is_due || restarts >= process.restarts {
            break;
        }
        if let Some(first) = entry.shell.get() {
            first.kill_tree().await;
        }
        if began.elapsed() > Duration::from_secs(10) {
            delay = Duration::from_millis(100);
        }
        sleep(delay).await;
        delay = MAX_RESTART_DELAY.min(2 * delay);
        let Ok(next) = start(&guest, &process) else { break };
        entry = next;
    }
    guest.main_job.is_over.set(true);
}

/// Waits for `until`. The error says why it will not come.
async fn reach(guest: &Guest, process: &MainProcess, until: Milestone) -> Result<(), String> {
    let main = &guest.main_job;
    if !main.has_settled.get() {
        settle(guest).await;
        main.has_settled.set(true);
    }
    match (until, &process.health) {
        (Milestone::Healthy, Some(check)) if !main.is_healthy.get() => {
            become_healthy(guest, process, check).await?;
            main.is_healthy.set(true);
        }
        (Milestone::Completed, _) => {
            while !main.is_over.get() {
                sleep(5 * POLL_INTERVAL).await;
            }
        }
        _ => {}
    }
    check_not_failed(guest)
}

/// Waits until none of its processes has work to do.
async fn settle(guest: &Guest) {
    let (main, deadline) = (&guest.main_job, Instant::now() + SETTLE_TIMEOUT);
    let mut quiet_polls = 0;
    while quiet_polls < 2 && Instant::now() < deadline && main.entry.borrow().is_some() {
        sleep(POLL_INTERVAL).await;
        let is_running =
            main.entry.borrow().as_ref().is_some_and(|entry| entry.job.borrow().running);
        // Its status is known only once its last output has been read.
        let is_ending = is_running && main.first_process().is_none();
        let is_busy = is_ending || main.processes().into_iter().any(is_at_work);
        quiet_polls = if is_busy { 0 } else { quiet_polls + 1 };
    }
}

/// Whether it runs, or is a `sleep` so short that a script only pauses with it.
fn is_at_work(pid: Pid) -> bool {
    let is_short =
        |time: &str| time.parse().is_ok_and(|seconds: f64| seconds <= SETTLE_TIMEOUT.as_secs_f64());
    tree::is_runnable(pid)
        || matches!(&tree::command_line(pid)[..], [program, time] if program.ends_with("sleep") && is_short(time))
}

/// Tries the check often, so that a program that is ready is not waited for.
///
/// An entrypoint's script may run a server just to set it up, as PostgreSQL's does. So while that script
/// is the first process, no try comes before Docker's first would.
async fn become_healthy(
    guest: &Guest,
    process: &MainProcess,
    check: &HealthCheck,
) -> Result<(), String> {
    let main = &guest.main_job;
    let elapsed = || main.started.get().map_or(0, |started| started.elapsed().as_millis() as u64);
    let mut pause = POLL_INTERVAL;
    loop {
        check_not_failed(guest)?;
        if elapsed() >= check.first_try_ms || !main.first_process().is_some_and(is_a_script) {
            let is_last = elapsed() > check.deadline_ms;
            match try_check(guest, process, check).await {
                Ok(()) => return Ok(()),
                Err(said) if is_last => {
                    let seconds = elapsed() / 1000;
                    return Err(format!(
                        "is not healthy after {seconds} s: its check {said}{}",
                        last_output(guest)
                    ));
                }
                Err(_) => {}
            }
        }
        sleep(pause).await;
        pause = MAX_CHECK_INTERVAL.min(pause.mul_f32(1.3));
    }
}

fn is_a_script(pid: Pid) -> bool {
    let words = tree::command_line(pid);
    words.first().and_then(|program| program.rsplit('/').next()).is_some_and(tree::is_a_shell)
}

async fn try_check(
    guest: &Guest,
    process: &MainProcess,
    check: &HealthCheck,
) -> Result<(), String> {
    let not_run = |failure: Failure| format!("cannot be run: {failure}");
    let mut launch = launch(guest, process, &check.words, Mode::Foreground).map_err(not_run)?;
    launch.exec.timeout_ms = Some(check.timeout_ms);
    let started = direct::process_for(guest, &launch).map_err(not_run)?;
    let mut output = Vec::new();
    let keep = async |bytes: &[u8]| output.extend(bytes.iter().take(MAX_QUOTED - output.len()));
    let never = std::future::pending();
    let exit = run(guest, &mut launch, started, async |_| {}, keep, async |_| {}, never).await;
    match exit.finished.ending {
        Ending::Exited(0) => Ok(()),
        ending => Err(format!("{}: {}", describe(ending), String::from_utf8_lossy(&output).trim())),
    }
}

fn check_not_failed(guest: &Guest) -> Result<(), String> {
    let main = &guest.main_job;
    match main.entry.borrow().as_deref().and_then(ending_of).filter(|_| main.is_over.get()) {
        None | Some(Ending::Exited(0) | Ending::Cancelled) => Ok(()),
        Some(ending) => Err(format!("{}{}", describe(ending), last_output(guest))),
    }
}

fn describe(ending: Ending) -> String {
    match ending {
        Ending::Exited(status) => format!("ended with status {status}"),
        Ending::Signaled(signal) => format!("was killed by signal {signal}"),
        Ending::OutOfMemory => "was killed for the memory limit".into(),
        Ending::TimedOut | Ending::Cancelled => "did not end in time".into(),
    }
}

/// The end of its log, on lines of its own.
fn last_output(guest: &Guest) -> String {
    let entry = guest.main_job.entry.borrow();
    let end = entry
        .as_ref()
        .and_then(|job| job.log.read(job.log.written().saturating_sub(MAX_QUOTED as u64)).ok());
    let text = String::from_utf8_lossy(&end.unwrap_or_default().1).trim().to_owned();
    if text.is_empty() { text } else { format!("\n{text}") }
}
