//! `job`: listing, reading, awaiting and ending jobs.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Subcommand;
use sandbox::internal::{gap, job_state};
use sandbox::{ErrorKind, Job, Result, Sandbox, Settings};
use serde_json::json;

use super::exec::print_output;
use crate::console::Console;
use crate::exit_code::TIMED_OUT;
use crate::stdio::quietly_without_reader;
use crate::with_sandbox::interruptible;

#[derive(Subcommand)]
pub enum JobAction {
    /// List the running jobs and the last finished ones
    Ls,
    /// Print a job's log: its stdout and stderr together
    Logs {
        /// Keep printing until the job ends
        #[arg(short, long)]
        follow: bool,
        /// The id that --detach printed
        id: String,
    },
    /// Wait for a job to end, and exit with its status; after --timeout, exit with 124 and let it run
    Wait {
        /// The id that --detach printed
        id: String,
        #[arg(skip)]
        timeout: Option<Duration>,
    },
    /// End a job and all its processes
    Kill {
        /// The id that --detach printed
        id: String,
    },
}

pub async fn run(action: JobAction, settings: &Settings, console: &Console) -> Result<u8> {
    let row = |job: &Job| [job.id().into(), job_state(job), job.command().into()];
    let list = |jobs: &[Job]| console.list(jobs, ["ID", "STATE", "COMMAND"], row);
    let is_listing = matches!(action, JobAction::Ls);
    let result = interruptible(settings.open_existing(), console, async |sandbox| {
        match action {
            JobAction::Ls => list(&sandbox.jobs().await?),
            JobAction::Logs { follow, id } if console.json => {
                if follow {
                    sandbox.job_log(&id, true, tokio::io::sink()).await?;
                }
                let mut log = Vec::new();
                let dropped = sandbox.job_log(&id, false, &mut log).await?;
                let start = if dropped > 0 { gap(dropped) } else { String::new() };
                let text = start + &String::from_utf8_lossy(&log);
                let mut result = json!({ "id": id, "log": text, "dropped": dropped });
                if str::from_utf8(&log).is_err() {
                    result["log_base64"] = BASE64_STANDARD.encode(log).into();
                }
                console.result(result, &sandbox.take_notices(), None);
            }
            JobAction::Logs { follow, id } => {
                // A follower that falls behind misses bytes in the middle, and must be shown where.
                let copied = if follow {
                    sandbox.job_log_with_gaps(&id, true, tokio::io::stdout()).await
                } else {
                    sandbox.job_log(&id, false, tokio::io::stdout()).await
                };
                match copied {
                    Ok(0) => {}
                    Ok(dropped) => console.remark(format_args!(
                        "{dropped} older bytes were dropped: a log keeps its last 16 MiB"
                    )),
                    Err(error) => return quietly_without_reader(Err(error)),
                }
            }
            JobAction::Wait { id, timeout } => return wait(sandbox, &id, timeout, console).await,
            JobAction::Kill { id } => {
                let job = sandbox.kill_job(&id).await?;
                console.result(json!(job), &sandbox.take_notices(), None);
                console.confirm(format_args!("job {id} is over: {}", job_state(&job)));
            }
        }
        Ok(0)
    });
    match result.await {
        // A task without a sandbox has no jobs.
        Err(error) if is_listing && error.kind() == ErrorKind::NotFound => {
            list(&[]);
            Ok(0)
        }
        result => result,
    }
}

async fn wait(
    sandbox: &Sandbox,
    id: &str,
    timeout: Option<Duration>,
    console: &Console,
) -> Result<u8> {
    let timeout = timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::MAX);
    let output = match tokio::time::timeout(timeout, sandbox.wait_job(id)).await {
        Ok(output) => output?,
        Err(_) => match sandbox.jobs().await?.iter().find(|job| job.id() == id && job.is_running())
        {
            Some(job) => {
                console.result(json!(job), &sandbox.take_notices(), None);
                console.remark("the wait timed out, and the job runs on");
                return Ok(TIMED_OUT);
            }
            None => sandbox.wait_job(id).await?,
        },
    };
    print_output(&output, console);
    Ok(output.exit_code())
}
