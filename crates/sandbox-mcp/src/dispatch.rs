//! Checking a call's arguments, and handing it to its tool.

use std::time::Duration;

use sandbox::internal::job_state;
use sandbox::tools::{self, DEFAULT_MAX_BYTES, Matches, ReadOptions};
use sandbox::{Command, Error, Result, Sandbox};
use serde_json::{Map, Value, json};

use crate::files::{self, ResolvedPath};
use crate::reply::{self, Reply};
use crate::schema::{Call, Exec};
use crate::server::Server;
use crate::{diff, jobs, snapshots};

/// The most output that a model may ask for. Twice as much is collected, since a progress bar shrinks to a line.
const MAX_OUTPUT: usize = 512 << 10;
/// No clock overflows with this.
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

fn wait_of(given: Option<f64>, usual: Duration) -> Result<Duration> {
    Ok(seconds("wait", given)?.unwrap_or(usual).min(MAX_WAIT))
}

fn budget(max_output: Option<usize>) -> usize {
    max_output.unwrap_or(DEFAULT_MAX_BYTES).min(MAX_OUTPUT)
}

impl Server {
    pub(crate) async fn call(&self, name: &str, arguments: Map<String, Value>) -> Result<Reply> {
        let call = parse(name, arguments)?;
        let sandbox = &self.sandbox().await?;
        let snapshots = || self.settings.manager().map(|manager| manager.snapshots());
        let text = match call {
            Call::ReadFile { path, start_line, end_line, numbered } => {
                let place = self.place(sandbox, path).await?;
                let options = ReadOptions::default()
                    .start_line(start_line.unwrap_or(1))
                    .end_line(end_line.unwrap_or(usize::MAX))
                    .numbered(numbered == Some(true));
                return Ok(at(&place, files::read(&sandbox.files(), &place, options).await));
            }
            Call::WriteFile { path, content } => {
                let (place, _writing) =
                    (self.place(sandbox, path).await?, self.writing.lock().await);
                return Ok(at(&place, files::write(&sandbox.files(), &place, &content).await));
            }
            Call::EditFile { path, old, new, all } => {
                let (place, _writing) =
                    (self.place(sandbox, path).await?, self.writing.lock().await);
                return Ok(at(
                    &place,
                    files::edit(
                        &sandbox.files(),
                        &place,
                        &old,
                        &new,
                        if all == Some(true) { Matches::All } else { Matches::ExactlyOne },
                    )
                    .await,
                ));
            }
            Call::ListFiles { path } => {
                let place = self
                    .place(sandbox, path.filter(|path| !path.is_empty()).unwrap_or(".".into()))
                    .await?;
                return Ok(at(&place, files::list(&sandbox.files(), &place).await));
            }
            Call::Exec(exec) => self.exec(sandbox, exec).await?,
            Call::ListJobs {} => jobs::list(sandbox).await?,
            Call::ReadJob { id, offset, wait, max_output } => {
                let excerpt = tools::read_job(
                    sandbox,
                    &id,
                    offset.unwrap_or(0),
                    wait_of(wait, Duration::ZERO)?,
                )
                .await?;
                jobs::describe(&excerpt, budget(max_output))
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

    async fn place(&self, sandbox: &Sandbox, path: String) -> Result<ResolvedPath> {
        Ok(ResolvedPath::new(path, sandbox.whereabouts(&self.session).await?))
    }

    async fn exec(&self, sandbox: &Sandbox, exec: Exec) -> Result<String> {
        let mut command =
            Command::shell(exec.command).session(&self.session).max_output(2 * MAX_OUTPUT);
        command =
            exec.workdir.into_iter().filter(|dir| !dir.is_empty()).fold(command, Command::workdir);
        command = seconds("timeout", exec.timeout)?.into_iter().fold(command, Command::timeout);
        if exec.terminal == Some(true) {
            jobs::start_on_terminal(sandbox, command, budget(exec.max_output)).await
        } else if exec.background == Some(true) {
            jobs::start(sandbox, command).await
        } else {
            Ok(reply::output(&sandbox.exec(command).await?, budget(exec.max_output)))
        }
    }
}

/// A failure too says which file was meant.
fn at(place: &ResolvedPath, result: Result<Reply>) -> Reply {
    Reply::from(result).and(Some(place.footnote()))
}
