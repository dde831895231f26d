//! Writing a task's history as its commands begin and end, and reading it.
//!
//! A job's end is noted when somebody waits for it, kills it, or reads the history while the sandbox runs. A command
//! whose caller was killed has no end. One that the guest refused to start has the exit code 126.

use std::path::PathBuf;
use std::time::Duration;

use sandbox_domain::runtime::instance::State;
use sandbox_domain::session::history::{self, PastCommand};
use sandbox_domain::{Notice, NoticeKind, Result};
use sandbox_protocol::{Ending, Exec, Job, Mode, Reply, Request};
use serde_json::json;

use super::exchange::Exchange;
use super::output::outcome;
use crate::context::Context;
use crate::guest::request::query;
use crate::lifecycle::find;
use crate::network::rule_store;

fn dir(context: &Context) -> PathBuf {
    history::task_dir(context.host.state_dir(), &context.identity)
}

/// Notes a command that has been sent, if the task keeps a history, and gives its id there.
pub(super) async fn begin(
    exchange: &Exchange,
    exec: &Exec,
    script: &[u8],
    job: Option<&Job>,
) -> Option<String> {
    let context = exchange.sandbox.context();
    if !history::is_kept(&context.choices.given, &exchange.attachment.record.metadata) {
        return None;
    }
    let write = async {
        let stored = rule_store::load_local(context).await?.unwrap_or_default().current;
        let secrets = context.call.rules.over(&stored).secrets.into_iter().chain(stored.secrets);
        let secrets = (context.call.look_up)(secrets.map(|secret| secret.name).collect()).await?;
        let forwarded = (context.call.forwarded)().await?;
        let values: Vec<&str> =
            secrets.values().chain(forwarded.values()).map(|value| value.expose()).collect();

        let mut entry = PastCommand::default();
        entry.id =
            job.map_or_else(|| context.host.token(), |job| job.id.chars().take(64).collect());
        entry.kind = match exec.mode {
            Mode::Foreground => "command",
            Mode::Job => "job",
            Mode::Terminal { .. } => "shell",
        }
        .into();
        entry.command = history::redacted(script, &values);
        entry.time = context.host.now() / 1000;
        entry.user = exec.user.clone();
        entry.session = (!exec.fresh).then(|| exec.session.clone());
        context.host.add_to_history(&dir(context), &json!(entry).to_string()).map(|()| entry.id)
    };
    let written = write.await;
    if let Err(error) = &written {
        let message = format!("this command is not in the history: {error}");
        exchange.sandbox.notice_queue().add([Notice::new(NoticeKind::StateLost, message)]);
    }
    written.ok()
}

/// Notes a command's end. `how` is the ending and the milliseconds, or `None` if the sandbox was lost beneath the command.
pub(super) fn end(context: &Context, id: &str, how: Option<(Ending, u64)>) {
    let line = match how.map(|(ending, millis)| (outcome(ending), millis)) {
        Some(((outcome, code), millis)) => {
            json!({ "id": id, "outcome": outcome, "exit_code": code, "duration_ms": millis })
        }
        None => json!({ "id": id, "outcome": "lost" }),
    };
    // A history that was purged meanwhile must not come back.
    if let Ok(Some(_)) = context.host.identify(&dir(context))
        && let Err(error) = context.host.add_to_history(&dir(context), &line.to_string())
    {
        tracing::debug!(%error, "a command's end is not in the history");
    }
}

/// Notes the end of a job that somebody has asked about, if it is over.
pub(super) fn end_job(context: &Context, id: &str, job: &Job) {
    if !job.running {
        let how = job.finished.as_ref().map(|finished| (finished.ending, finished.duration_ms));
        end(context, id, how);
    }
}

/// Reads the history. A job ends with no caller there, so a running sandbox is first asked about the unfinished ones.
pub async fn read(context: &Context) -> Result<Vec<PastCommand>> {
    let load = || context.host.history(&dir(context)).map(|text| history::read(&text));
    let entries = load()?;
    let open: Vec<_> =
        entries.iter().filter(|entry| entry.kind == "job" && entry.outcome.is_none()).collect();
    if open.is_empty() {
        return Ok(entries);
    }
    let jobs = present_jobs(context).await.unwrap_or_default();
    for entry in open {
        if let Some(job) = jobs.iter().find(|job| job.id == entry.id) {
            end_job(context, &entry.id, job);
        }
    }
    load()
}

async fn present_jobs(context: &Context) -> Option<Vec<Job>> {
    let engine = find::engine_of_task(context).await.ok()?;
    let found = find::long_lived(context, &*engine).await.ok()?;
    let sandbox = found
        .iter()
        .find(|sandbox| sandbox.is_long_lived() && sandbox.instance.state == State::Running)?;
    match query(&*engine, &sandbox.instance.id, &Request::JobList, Duration::from_secs(10)).await? {
        Reply::Jobs { jobs } => Some(jobs),
        _ => None,
    }
}
