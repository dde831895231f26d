//! Starting a job, typing on its terminal, waiting for it, and sending its log.

use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use sandbox_protocol::{Ending, Failure, FailureKind, Job, Reply, Sender};

use super::display::Display;
use super::screen::Screen;
use super::table::JobEntry;
use crate::best_effort::best_effort;
use crate::command::direct;
use crate::command::run::{ShellExit, not_started, run};
use crate::guest::Guest;
use crate::process::pty;
use crate::shell::launch::Launch;
use crate::shell::pool::Shell;
use crate::storage::state_files;

const MAX_SHOWN_COMMAND: usize = 200;
/// The size of a terminal that nobody can attach to. It is wide enough for few lines to be broken.
const ROWS: u16 = 50;
const COLUMNS: u16 = 200;
/// How long a terminal that is full may take to make room.
const INPUT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn start(guest: &Rc<Guest>, mut launch: Launch) -> Result<Rc<JobEntry>, Failure> {
    let jobs = &guest.jobs;
    let number = jobs.next_number();
    jobs.forget_the_oldest();
    let mask = launch.forwarded.mask();
    let title = launch.exec.screen.as_ref().map(|screen| screen.title.as_bytes());
    let mut shown = [mask.push(title.unwrap_or(&launch.script)), mask.finish()].concat();
    shown.truncate(MAX_SHOWN_COMMAND);
    let job = Job {
        // With the boot in it, the id of a job that was lost never names a later one.
        id: format!("{}-{number}", &guest.boot_id[..4]),
        command: String::from_utf8_lossy(&shown).trim_end_matches('\0').replace('\0', " "),
        started: UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
        running: true,
        finished: None,
        has_screen: launch.exec.screen.is_some(),
    };
    jobs.forget(number);
    let record = jobs.path(number, "json");
    let entry = state_files::save(&record, &job)
        .and_then(|()| jobs.add(number, job))
        .map_err(|error| Failure::io("cannot keep a job's log", error))?;
    let shell = shell_for(guest, &launch, &entry).inspect_err(|_| jobs.forget(number))?;
    best_effort(entry.shell.set(shell.child.clone()));
    let (guest, started) = (guest.clone(), entry.clone());
    tokio::task::spawn_local(async move {
        let _busy = guest.lifetime.busy();
        let append = async |bytes: &[u8]| {
            entry.log.append(&mask.push(bytes));
            if let Some(display) = entry.display.get()
                && let Some(answers) = display.write(bytes).await
                && let Some(keyboard) = &*entry.keyboard.borrow()
            {
                // A program that does not read its answers loses them.
                best_effort(rustix::io::write(keyboard.fd(), answers.as_bytes()));
            }
            entry.job.send_modify(|_| {});
        };
        let ShellExit { mut finished, report, .. } =
            run(&guest, &mut launch, shell, async |_| {}, append, append, entry.kill.notified())
                .await;
        entry.keyboard.take();
        // Its caller is long gone, so the log and the status must say it.
        if let Some(failure) = not_started(&finished, &report).filter(|_| !launch.exec.direct) {
            append(format!("sandbox: {failure}\n").as_bytes()).await;
            finished.ending = Ending::Exited(126);
        }
        entry.log.append(&mask.finish());
        if !guest.lifetime.is_stopped() {
            entry.finish_order.set(guest.jobs.next_finish_order());
            entry.job.send_modify(|job| (job.running, job.finished) = (false, Some(finished)));
            best_effort(state_files::save(&record, &*entry.job.borrow()));
        }
    });
    Ok(started)
}

fn shell_for(guest: &Guest, launch: &Launch, entry: &JobEntry) -> Result<Shell, Failure> {
    if !launch.exec.on_terminal {
        return direct::process_for(guest, launch);
    }
    let (mut rows, mut columns) = (ROWS, COLUMNS);
    if let Some(screen) = &launch.exec.screen {
        (rows, columns) = (screen.rows, screen.columns);
        entry.display.get_or_init(|| Display::new(Screen::new(rows, columns)));
    }
    let (keyboard, screen, terminal) = pty::open(&launch.user, rows, columns)?;
    entry.keyboard.replace(Some(keyboard.into()));
    guest.shells.on_terminal(&launch.user, screen, terminal)
}

pub async fn send_input(guest: &Guest, id: &str, text: &str) -> Result<Reply, Failure> {
    let entry = guest.jobs.get(id)?;
    let refusal = |why| Failure::new(FailureKind::InvalidInput, format!("job {id} {why}"));
    let keyboard = entry.keyboard.borrow().clone();
    let why = if entry.job.borrow().running { "was not started on a terminal" } else { "is over" };
    let keyboard = keyboard.ok_or_else(|| refusal(why))?;
    let at = entry.log.written();
    match tokio::time::timeout(INPUT_TIMEOUT, keyboard.write_all(text.as_bytes())).await {
        Ok(Ok(())) => Ok(Reply::Typed { at }),
        _ => Err(refusal("does not read its terminal, and took only a part of the text")),
    }
}

/// Waits for a job to end. With `kill`, it first ends the job and all that it started.
pub async fn wait(guest: &Guest, id: &str, kill: bool, sender: &Sender) -> Result<Reply, Failure> {
    let entry = guest.jobs.get(id)?;
    if kill {
        entry.kill.notify_one();
    }
    let mut job = entry.job.subscribe();
    tokio::select! {
        _ = job.wait_for(|job| !job.running) => {}
        () = sender.interrupted() => {}
    }
    // A job that is over may have left processes in the background.
    if kill && let Some(shell) = entry.shell.get().filter(|shell| shell.has_ended()) {
        shell.kill_tree().await;
    }
    Ok(Reply::Job(entry.job.borrow().clone()))
}

pub async fn send_log(
    guest: &Guest,
    id: &str,
    follow: bool,
    from: u64,
    sender: &Sender,
) -> Result<Reply, Failure> {
    let entry = guest.jobs.get(id)?;
    let mut changes = entry.job.subscribe();
    let written = entry.log.written();
    let end = if follow { u64::MAX } else { written };
    if from > written {
        let message =
            format!("job {id} has written only {written} bytes, so {from} is past its end");
        return Err(Failure::new(FailureKind::InvalidInput, message));
    }
    let mut position = from;
    while position < end {
        let running = changes.borrow_and_update().running;
        let failed = |error| Failure::io("cannot read the job's log", error);
        let (dropped, bytes) = entry.log.read(position).map_err(failed)?;
        position += dropped + bytes.len() as u64;
        if dropped > 0 {
            best_effort(sender.message(&Reply::Dropped { bytes: dropped }).await);
        }
        if sender.data(&bytes).await.is_err() || (bytes.is_empty() && !running) {
            break;
        }
        if bytes.is_empty() && position < end {
            tokio::select! {
                _ = changes.changed() => {}
                () = sender.interrupted() => break,
            }
        }
    }
    Ok(Reply::Job(entry.job.borrow().clone()))
}
