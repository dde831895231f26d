//! The job reader: a job's log from an offset, and the answers of a program on a terminal.

use std::time::Duration;

use sandbox_core::Excerpt;
use tokio::time::Instant;

use super::output::render_clipped;
use crate::{Command, Job, Result, Sandbox};

/// Output that stops in the middle of a line is taken for a prompt after this much silence.
const PROMPT_TIMEOUT: Duration = Duration::from_millis(300);
/// Any other output is taken to be complete after this much.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(2);
/// Where the answer of a program that prints without end is cut off.
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A part of a job's log, which has its stdout and stderr together.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct JobOutput {
    /// The job's state. If it is over, nothing follows these bytes.
    pub job: Job,
    /// How many older bytes are missing, since a log keeps its last 16 MiB.
    pub dropped: u64,
    /// What it printed. While it runs, half a character at the end is left for the next read.
    pub bytes: Vec<u8>,
    /// The offset to give [`read_job`] for what follows.
    pub next_offset: u64,
}

impl JobOutput {
    fn new(Excerpt { job, dropped, mut bytes, next }: Excerpt) -> Self {
        let last = bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_incomplete = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let held_back = if is_incomplete && job.is_running() { last.len() } else { 0 };
        bytes.truncate(bytes.len() - held_back);
        Self { job, dropped, bytes, next_offset: next.saturating_sub(held_back as u64) }
    }

    /// What a terminal would show of it, cut to its head and tail at about `max_bytes`.
    pub fn text(&self, max_bytes: usize) -> String {
        render_clipped(&self.bytes, 0, max_bytes)
    }
}

/// Reads a job's log from `offset` on. If there is nothing yet and the job runs, it waits up to `wait` for some.
pub async fn read_job(
    sandbox: &Sandbox,
    id: &str,
    offset: u64,
    wait: Duration,
) -> Result<JobOutput> {
    sandbox.read_job(id, offset, wait).await.map(JobOutput::new)
}

/// Starts a job on a terminal, for a REPL or a debugger. It waits for the first output as [`send_input`] does.
///
/// The job gets `TERM=dumb` and `PAGER=cat`, so that programs draw no screens of their own and open no pager.
pub async fn start_on_terminal(
    sandbox: &Sandbox,
    command: impl Into<Command>,
    wait: Duration,
) -> Result<JobOutput> {
    let command = command.into().env("TERM", "dumb").env("PAGER", "cat").on_terminal();
    let job = sandbox.start_job(command).await?;
    read_answer(sandbox, job.id(), 0, 0, wait).await
}

/// Types `text` on the terminal of a job from [`start_on_terminal`]. A newline is Enter, and `\u{3}` is Ctrl-C.
///
/// It returns the echo and the answer once the program shows a prompt, ends, or has been silent for 2 s, or else after `wait`.
pub async fn send_input(
    sandbox: &Sandbox,
    id: &str,
    text: &str,
    wait: Duration,
) -> Result<JobOutput> {
    // The Enter key sends CR.
    let keys = text.replace("\r\n", "\r").replace('\n', "\r");
    let offset = sandbox.type_in_job(id, &keys).await?;
    read_answer(sandbox, id, offset, keys.matches('\r').count(), wait).await
}

/// Collects output until the job ends, asks for more, or falls silent. The echo of the typed lines is no answer yet.
async fn read_answer(
    sandbox: &Sandbox,
    id: &str,
    offset: u64,
    typed_lines: usize,
    wait: Duration,
) -> Result<JobOutput> {
    let started = Instant::now();
    let mut answer = sandbox.read_job(id, offset, wait).await?;
    while answer.job.is_running()
        && answer.bytes.len() < MAX_ANSWER_BYTES
        && started.elapsed() < wait
    {
        let lines = answer.bytes.iter().filter(|byte| **byte == b'\n').count();
        let timeout = match answer.bytes.last() {
            _ if lines < typed_lines => SILENCE_TIMEOUT,
            Some(b'\n') if lines == typed_lines => wait,
            Some(b'\n') | None => SILENCE_TIMEOUT,
            Some(_) => PROMPT_TIMEOUT,
        };
        let timeout = timeout.min(wait.saturating_sub(started.elapsed()));
        let more = sandbox.read_job(id, answer.next, timeout).await?;
        let is_silent = more.next == answer.next;
        answer.bytes.extend(more.bytes);
        let dropped = answer.dropped.saturating_add(more.dropped);
        answer = Excerpt { bytes: answer.bytes, dropped, ..more };
        if is_silent {
            break;
        }
    }
    Ok(JobOutput::new(answer))
}
