//! Checking a call's arguments, and handing it to its tool.
//!
//! A command's exit code or timeout is a result. Any other failure is a tool error with a remedy. If the env file is a
//! pipe, a call that needs a value waits a minute at most for it, and other calls go on.

use std::sync::Arc;
use std::time::Duration;

use sandbox::internal::job_state;
use sandbox::tools::{self, DEFAULT_MAX_BYTES, Matches, ReadOptions};
use sandbox::{Command, Error, ErrorKind, Result, Sandbox, Settings};
use serde_json::{Map, Value, json};
use tokio::sync::{Mutex, OnceCell};

use crate::files::{self, ResolvedPath};
use crate::reply::{self, Reply};
use crate::schema::{Call, Exec};
use crate::{diff, jobs, snapshots};

/// The most output that a model may ask for. Twice as much is collected, since a progress bar shrinks to a line.
const MAX_OUTPUT: usize = 512 << 10;
/// The longest wait. No clock overflows with it.
const MAX_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

fn parse(name: &str, mut arguments: Map<String, Value>) -> Result<Call> {
    // Some clients have only one kind of number.
    for value in arguments.values_mut().filter(|value| value.is_f64()) {
        if let Some(whole) =
            value.as_f64().filter(|number| number.fract() == 0.0 && (0.0..1e15).contains(number))
        {
            *value = json!(whole as u64);
        }
    }
    serde_json::from_value(json!({ name: arguments })).map_err(|error| {
        Error::invalid(
            format!("wrong arguments for {name}: {error}"),
            "follow the tool's input schema",
        )
    })
}

fn seconds(name: &str, given: Option<f64>) -> Result<Option<Duration>> {
    given.map(Duration::try_from_secs_f64).transpose().map_err(|_| {
        Error::invalid(
            format!("{name} is not a number of seconds"),
            "give 0 or more, or leave it out",
        )
    })
}

fn wait_of(given: Option<f64>, default: Duration) -> Result<Duration> {
    Ok(seconds("wait", given)?.unwrap_or(default).min(MAX_WAIT))
}

fn max_bytes(max_output: Option<usize>) -> usize {
    max_output.unwrap_or(DEFAULT_MAX_BYTES).min(MAX_OUTPUT)
}

/// Runs the tools in one sandbox and one shell session.
pub struct Dispatcher {
    settings: Settings,
    session: String,
    /// Opened by the first tool call, so that `initialize` never waits for a pull.
    sandbox: OnceCell<Sandbox>,
    /// Held by a write or an edit, since all but one of the edits that overlap would have to start again.
    write_lock: Mutex<()>,
}

impl Dispatcher {
    pub fn new(settings: Settings, session: String) -> Self {
        Self { settings, session, sandbox: OnceCell::new(), write_lock: Mutex::default() }
    }

    pub fn opened(&self) -> Option<&Sandbox> {
        self.sandbox.get()
    }

    /// Opens the sandbox once. That goes on if the call is given up, so that the next need not pull from the start.
    async fn open(self: Arc<Self>) -> Result<Sandbox> {
        let opening =
            async move { self.sandbox.get_or_try_init(|| self.settings.open()).await.cloned() };
        tokio::spawn(opening).await.unwrap_or_else(|error| {
            let message = format!("the opening was cut off: {error}");
            Err(Error::new(ErrorKind::StartFailed, message, "try again"))
        })
    }

    pub async fn call(
        self: &Arc<Self>,
        name: &str,
        arguments: Map<String, Value>,
    ) -> Result<Reply> {
        let call = parse(name, arguments)?;
        let sandbox = &self.clone().open().await?;
        let files = &sandbox.files();
        let snapshots = || self.settings.manager().map(|manager| manager.snapshots());
        let text = match call {
            Call::ReadFile { path, start_line, end_line, numbered } => {
                let path = self.resolve(sandbox, path).await?;
                let options = ReadOptions::default()
                    .start_line(start_line.unwrap_or(1))
                    .end_line(end_line.unwrap_or(usize::MAX))
                    .numbered(numbered == Some(true));
                return Ok(path.annotate(files::read(files, &path, options).await));
            }
            Call::WriteFile { path, content } => {
                let path = self.resolve(sandbox, path).await?;
                let _lock = self.write_lock.lock().await;
                return Ok(path.annotate(files::write(files, &path, &content).await));
            }
            Call::EditFile { path, old, new, all } => {
                let path = self.resolve(sandbox, path).await?;
                let matches = if all == Some(true) { Matches::All } else { Matches::ExactlyOne };
                let _lock = self.write_lock.lock().await;
                return Ok(path.annotate(files::edit(files, &path, &old, &new, matches).await));
            }
            Call::ListFiles { path } => {
                let path = path.filter(|path| !path.is_empty()).unwrap_or(".".into());
                let path = self.resolve(sandbox, path).await?;
                return Ok(path.annotate(files::list(files, &path).await));
            }
            Call::Exec(exec) => self.exec(sandbox, exec).await?,
            Call::ListJobs {} => jobs::list(sandbox).await?,
            Call::ReadJob { id, offset, wait, max_output } => {
                let wait = wait_of(wait, Duration::ZERO)?;
                let output = tools::read_job(sandbox, &id, offset.unwrap_or(0), wait).await?;
                jobs::describe(&output, max_bytes(max_output))
            }
            Call::SendInput { id, text, wait } => {
                jobs::send_input(sandbox, &id, &text, wait_of(wait, jobs::ANSWER_TIMEOUT)?).await?
            }
            Call::KillJob { id } => {
                format!("job {id}: {}", job_state(&sandbox.kill_job(&id).await?))
            }
            Call::SaveSnapshot { name } => snapshots::save(&snapshots()?, &name).await?,
            Call::ListSnapshots {} => snapshots::list(&snapshots()?).await?,
            Call::Rollback { name } => snapshots::roll_back(&snapshots()?, &name).await?,
            Call::Diff {} => diff::diff(sandbox).await?,
        };
        Ok(text.into())
    }

    async fn resolve(&self, sandbox: &Sandbox, path: String) -> Result<ResolvedPath> {
        Ok(ResolvedPath::new(path, sandbox.whereabouts(&self.session).await?))
    }

    async fn exec(&self, sandbox: &Sandbox, exec: Exec) -> Result<String> {
        let mut command =
            Command::shell(exec.command).session(&self.session).max_output(2 * MAX_OUTPUT);
        if let Some(dir) = exec.workdir.filter(|dir| !dir.is_empty()) {
            command = command.workdir(dir);
        }
        if let Some(timeout) = seconds("timeout", exec.timeout)? {
            command = command.timeout(timeout);
        }
        if exec.terminal == Some(true) {
            jobs::start_on_terminal(sandbox, command, max_bytes(exec.max_output)).await
        } else if exec.background == Some(true) {
            jobs::start(sandbox, command).await
        } else {
            Ok(reply::output(&sandbox.exec(command).await?, max_bytes(exec.max_output)))
        }
    }
}
