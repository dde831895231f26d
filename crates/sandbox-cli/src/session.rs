//! `put`, `get`, `job` and `forward`.

use std::path::Path;

use sandbox::{Error, ErrorKind, Files, Job, Result, Sandbox, Settings};
use serde_json::json;

use crate::arguments::JobAction;
use crate::console::Console;
use crate::signals::with_sandbox;

/// Does `work` until it ends or a signal comes.
async fn interruptible(
    open: impl Future<Output = Result<Sandbox>>,
    console: &Console,
    work: impl AsyncFnOnce(&Sandbox) -> Result<u8>,
) -> Result<u8> {
    with_sandbox(open, async |sandbox, signals| {
        if !console.json {
            console.notices(&sandbox.take_notices());
        }
        let result = tokio::select! {
            result = work(sandbox) => result,
            code = signals.next() => Ok(code),
        };
        console.notices(&sandbox.take_notices());
        result
    })
    .await
}

fn files(sandbox: &Sandbox, user: Option<String>) -> Files {
    user.into_iter().fold(sandbox.files(), Files::user)
}

pub async fn put(
    local: &Path,
    remote: &str,
    user: Option<String>,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    if local != "-" && !local.exists() {
        return Err(Error::new(
            ErrorKind::NotFound,
            format!("{} does not exist on the host", local.display()),
            "the host's path comes first: sandbox put LOCAL REMOTE",
        ));
    }
    interruptible(settings.open(), console, async |sandbox| {
        let files = files(sandbox, user);
        let bytes = if local == "-" {
            files.write_from(remote, tokio::io::stdin()).await?
        } else {
            files.put(local, remote).await?
        };
        console.result(json!({ "bytes": bytes }), &sandbox.take_notices(), None);
        Ok(0)
    })
    .await
}

pub async fn get(
    remote: &str,
    local: &Path,
    user: Option<String>,
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    interruptible(settings.open(), console, async |sandbox| {
        let files = files(sandbox, user);
        if local == "-" {
            return quietly_without_reader(
                files.read_to(remote, tokio::io::stdout()).await.map(|_| 0),
            );
        }
        let bytes = files.get(remote, local).await?;
        console.result(json!({ "bytes": bytes }), &sandbox.take_notices(), None);
        Ok(0)
    })
    .await
}

/// `… | head` is no failure.
fn quietly_without_reader(result: Result<u8>) -> Result<u8> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let mut stdout = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    result.or_else(|error| {
        if poll(&mut stdout, Some(&Timespec::default())) == Ok(1) { Ok(141) } else { Err(error) }
    })
}

pub fn job_state(job: &Job) -> String {
    match (job.is_running(), job.outcome().zip(job.exit_code())) {
        (true, _) => "running".into(),
        (false, Some((outcome, code))) => {
            format!("{} ({code})", json!(outcome).as_str().unwrap_or_default())
        }
        (false, None) => "lost when the sandbox stopped".into(),
    }
}

pub async fn job(action: JobAction, settings: &Settings, console: &Console) -> Result<u8> {
    let list = |jobs: &[Job]| match console.json {
        true => console.print_json(&jobs),
        false => console.table(
            ["ID", "STATE", "COMMAND"],
            jobs.iter().map(|job| [job.id().into(), job_state(job), job.command().into()]),
        ),
    };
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
                console.result(
                    json!({ "id": id, "log": String::from_utf8_lossy(&log), "dropped": dropped }),
                    &sandbox.take_notices(),
                    None,
                );
            }
            JobAction::Logs { follow, id } => {
                match sandbox.job_log(&id, follow, tokio::io::stdout()).await {
                    Ok(0) => {}
                    Ok(dropped) => console.remark(format_args!(
                        "{dropped} older bytes were dropped: a log keeps its last 16 MiB"
                    )),
                    Err(error) => return quietly_without_reader(Err(error)),
                }
            }
            JobAction::Wait { id } => {
                let output = sandbox.wait_job(&id).await?;
                if console.json {
                    console.print_json(&output)
                } else {
                    crate::exec::explain(&output, console)
                }
                return Ok(output.exit_code());
            }
            JobAction::Kill { id } => {
                console.result(json!(sandbox.kill_job(&id).await?), &sandbox.take_notices(), None)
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

pub async fn forward(
    (local, port): (u16, u16),
    settings: &Settings,
    console: &Console,
) -> Result<u8> {
    interruptible(settings.open(), console, async |sandbox| {
        let forward = sandbox.forward(local, port).await?;
        let address = forward.address();
        console.result(
            json!({ "address": address, "local_port": address.port(), "port": port }),
            &sandbox.take_notices(),
            Some(&address.to_string()),
        );
        console.remark(format_args!(
            "forwarding {address} to port {port} in the sandbox; Ctrl-C ends it"
        ));
        std::future::pending().await
    })
    .await
}
