//! The tools for jobs, among them those on a terminal.

use std::time::Duration;

use sandbox::internal::Excerpt;
use sandbox::{Command, Result, Sandbox};
use tokio::time::Instant;

use super::results::{listing, on_screen};
use crate::jobs::job_state;

/// How long a program on a terminal is waited for, unless the model says.
pub const USUAL_WAIT: Duration = Duration::from_secs(10);
/// Output that stops in the middle of a line is a prompt once it has stood this long.
const AT_A_PROMPT: Duration = Duration::from_millis(300);
/// Any other output is taken to be all after this long.
const QUIET: Duration = Duration::from_secs(2);
/// A program that prints without end is not listened to beyond this.
const MOST_HEARD: usize = 1 << 20;

pub async fn start(sandbox: &Sandbox, command: Command) -> Result<String> {
    let job = sandbox.start_job(command).await?;
    Ok(format!(
        "Started job {}\nRead its output with read_job, and end it with kill_job.",
        job.id()
    ))
}

pub async fn start_on_terminal(
    sandbox: &Sandbox,
    command: Command,
    budget: usize,
) -> Result<String> {
    // Programs then draw no screens of their own, and open no pager.
    let command = command.env("TERM", "dumb").env("PAGER", "cat").on_terminal();
    let job = sandbox.start_job(command).await?;
    let heard = listen(sandbox, job.id(), 0, 0, USUAL_WAIT).await?;
    Ok(format!(
        "Started job {} on a terminal. Type with send_input, and end it with kill_job.\n{}",
        job.id(),
        account(&heard, budget)
    ))
}

pub async fn send_input(
    sandbox: &Sandbox,
    id: &str,
    text: &str,
    wait: Duration,
    budget: usize,
) -> Result<String> {
    // The Enter key sends CR.
    let keys = text.replace("\r\n", "\r").replace('\n', "\r");
    let offset = sandbox.type_in_job(id, &keys).await?;
    let lines = keys.matches('\r').count();
    let lacks_enter = lines == 0 && keys.ends_with(|key: char| !key.is_control());
    let heard = listen(sandbox, id, offset, lines, wait).await?;
    let is_waiting = lacks_enter && heard.job.is_running();
    Ok(account(&heard, budget)
        + if is_waiting {
            "\n[Enter was not pressed; for that, end the text with a newline]"
        } else {
            ""
        })
}

/// Collects output until the job ends, asks for more, or falls silent. The echo of `typed` lines is no answer yet.
async fn listen(
    sandbox: &Sandbox,
    id: &str,
    offset: u64,
    typed: usize,
    wait: Duration,
) -> Result<Excerpt> {
    let started = Instant::now();
    let mut heard = sandbox.read_job(id, offset, wait).await?;
    while heard.job.is_running() && heard.bytes.len() < MOST_HEARD && started.elapsed() < wait {
        let lines = heard.bytes.iter().filter(|byte| **byte == b'\n').count();
        let patience = match heard.bytes.last() {
            _ if lines < typed => QUIET,
            Some(b'\n') if lines == typed => wait,
            Some(b'\n') | None => QUIET,
            Some(_) => AT_A_PROMPT,
        };
        let more = sandbox
            .read_job(id, heard.next, patience.min(wait.saturating_sub(started.elapsed())))
            .await?;
        let is_silent = more.next == heard.next;
        heard.bytes.extend(more.bytes);
        heard = Excerpt {
            bytes: heard.bytes,
            dropped: heard.dropped.saturating_add(more.dropped),
            ..more
        };
        if is_silent {
            break;
        }
    }
    Ok(heard)
}

pub fn account(Excerpt { job, dropped, bytes, next }: &Excerpt, budget: usize) -> String {
    let dropped = if *dropped > 0 {
        format!("[… {dropped} older bytes dropped …]\n")
    } else {
        String::new()
    };
    let output = on_screen(bytes, 0, budget);
    let end = if output.is_empty() || output.ends_with('\n') { "" } else { "\n" };
    format!(
        "job {}: {}\n--- output ---\n{dropped}{output}{end}--- next offset: {next} ---",
        job.id(),
        job_state(job)
    )
}

pub async fn list(sandbox: &Sandbox) -> Result<String> {
    let jobs = sandbox.jobs().await?;
    Ok(listing(
        jobs.iter().map(|job| format!("{}  {}  {:?}", job.id(), job_state(job), job.command())),
        "There are no jobs.",
    ))
}
