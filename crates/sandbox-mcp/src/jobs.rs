//! The tools for jobs, among them those on a terminal.

use std::time::Duration;

use sandbox::internal::{Excerpt, job_state};
use sandbox::{Command, ErrorKind, Result, Sandbox};
use tokio::time::Instant;

use crate::results::{listing, on_screen};

/// How long a program on a terminal is waited for, unless the model says.
pub const USUAL_WAIT: Duration = Duration::from_secs(10);
/// Output that stops in the middle of a line is a prompt once it has stood this long.
const AT_A_PROMPT: Duration = Duration::from_millis(300);
/// Any other output is taken to be all after this long.
const QUIET: Duration = Duration::from_secs(2);
/// A program that prints without end is not listened to beyond this.
const MAX_HEARD: usize = 1 << 20;

/// The kernel drops the rest, unless the program reads key by key.
const MAX_LINE: usize = 4095;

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
    let offset = sandbox.type_in_job(id, &keys).await.map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => error.with_hint(
            "read_job shows how it is; exec with terminal starts one that can be typed to",
        ),
        _ => error,
    })?;
    let lines = keys.matches('\r').count();
    let lacks_enter = lines == 0 && keys.ends_with(|key: char| !key.is_control());
    let heard = listen(sandbox, id, offset, lines, wait).await?;
    let mut said = account(&heard, budget);
    if lacks_enter && heard.job.is_running() {
        said += "\n[Enter was not pressed; for that, end the text with a newline]";
    }
    if keys.split('\r').any(|line| line.len() > MAX_LINE) {
        said += "\n[A terminal passes on only 4095 bytes of a line to most programs; put long input in a file]";
    }
    Ok(said)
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
    while heard.job.is_running() && heard.bytes.len() < MAX_HEARD && started.elapsed() < wait {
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
    // The rest of a character is still to come, so its start is left for the next call.
    let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_unfinished =
        job.is_running() && str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
    let held = if is_unfinished { last.len() } else { 0 };
    let (output, next) =
        (on_screen(&bytes[..bytes.len() - held], 0, budget), next.saturating_sub(held as u64));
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
