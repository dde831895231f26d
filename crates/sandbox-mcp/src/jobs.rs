//! The tools for jobs, among them those on a terminal.

use std::time::Duration;

use sandbox::internal::job_state;
use sandbox::tools::{self, DEFAULT_MAX_BYTES, JobOutput};
use sandbox::{Command, ErrorKind, Result, Sandbox};

use crate::reply::listing;

/// How long the answer of a program on a terminal is waited for, unless the model says.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// The longest line that a terminal passes on, unless the program reads key by key.
const MAX_LINE: usize = 4095;

pub async fn start(sandbox: &Sandbox, command: Command) -> Result<String> {
    let job = sandbox.start_job(command).await?;
    let id = job.id();
    Ok(format!("Started job {id}\nRead its output with read_job, and end it with kill_job."))
}

pub async fn start_on_terminal(
    sandbox: &Sandbox,
    command: Command,
    max_bytes: usize,
) -> Result<String> {
    let output = tools::start_on_terminal(sandbox, command, ANSWER_TIMEOUT).await?;
    Ok(format!(
        "Started job {} on a terminal. Type with send_input, and end it with kill_job.\n{}",
        output.job.id(),
        describe(&output, max_bytes)
    ))
}

pub async fn send_input(sandbox: &Sandbox, id: &str, text: &str, wait: Duration) -> Result<String> {
    let output =
        tools::send_input(sandbox, id, text, wait).await.map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => error.with_hint(
                "read_job shows how it is; exec with terminal starts one that can be typed to",
            ),
            _ => error,
        })?;
    let mut reply = describe(&output, DEFAULT_MAX_BYTES);
    let lacks_enter = !text.contains(['\r', '\n']) && text.ends_with(|key: char| !key.is_control());
    if lacks_enter && output.job.is_running() {
        reply += "\n[Enter was not pressed; for that, end the text with a newline]";
    }
    if text.split(['\r', '\n']).any(|line| line.len() > MAX_LINE) {
        reply += "\n[A terminal passes on only 4095 bytes of a line to most programs; put long input in a file]";
    }
    Ok(reply)
}

/// The job's state, its output, and the offset to read from next.
pub fn describe(output: &JobOutput, max_bytes: usize) -> String {
    let JobOutput { job, dropped, next_offset, .. } = output;
    let mut text = format!("job {}: {}\n--- output ---\n", job.id(), job_state(job));
    if *dropped > 0 {
        text += &format!("[… {dropped} older bytes dropped …]\n");
    }
    text += &output.text(max_bytes);
    let line_end = if text.ends_with('\n') { "" } else { "\n" };
    format!("{text}{line_end}--- next offset: {next_offset} ---")
}

pub async fn list(sandbox: &Sandbox) -> Result<String> {
    let jobs = sandbox.jobs().await?;
    Ok(listing(
        jobs.iter().map(|job| format!("{}  {}  {:?}", job.id(), job_state(job), job.command())),
        "There are no jobs.",
    ))
}
