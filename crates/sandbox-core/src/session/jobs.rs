//! Commands that outlive their caller.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox_domain::{Error, Result};
use sandbox_protocol::{Mode, Packet, Reply, Request};
use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::command::{Command, check_text};
use super::exchange::{Exchange, STALL_TIMEOUT, expect_reply};
use super::history;
use super::output::{Outcome, Output, outcome};
use super::sandbox::Sandbox;
use crate::guest::errors::{host_error, lost_job};

/// A job as it was when asked about. It serializes as `sandbox job ls --json` prints it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Job {
    id: String,
    command: String,
    state: &'static str,
    exit_code: Option<u8>,
    outcome: Option<Outcome>,
    started: u64,
    #[serde(skip)]
    has_screen: bool,
}

impl Job {
    pub(crate) fn new(job: sandbox_protocol::Job) -> Self {
        let (outcome, exit_code) = job.finished.map(|finished| outcome(finished.ending)).unzip();
        let state = match (job.running, outcome) {
            (true, _) => "running",
            (false, Some(_)) => "finished",
            (false, None) => "lost",
        };
        let sandbox_protocol::Job { id, command, started, has_screen, .. } = job;
        Self { id, command, state, exit_code, outcome, started, has_screen }
    }

    /// What names it, in any process.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The start of its script.
    pub fn command(&self) -> &str {
        &self.command
    }

    /// When it began, to the second, by the sandbox's clock.
    pub fn started(&self) -> SystemTime {
        UNIX_EPOCH.checked_add(Duration::from_secs(self.started)).unwrap_or(UNIX_EPOCH)
    }

    /// Whether [`Sandbox::attach`] can show it.
    #[doc(hidden)]
    pub fn has_screen(&self) -> bool {
        self.has_screen
    }

    /// Whether it still runs.
    pub fn is_running(&self) -> bool {
        self.state == "running"
    }

    /// Whether the sandbox stopped beneath it, so that it has no outcome.
    pub fn is_lost(&self) -> bool {
        self.state == "lost"
    }

    /// Why it is over. `None` while it runs, and if the sandbox stopped beneath it.
    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome
    }

    /// Its exit code. `None` whenever [`outcome`](Self::outcome) is.
    pub fn exit_code(&self) -> Option<u8> {
        self.exit_code
    }
}

impl Sandbox {
    /// Starts a job. It has no input, no time-out unless the command sets one, and saves no shell
    /// state. It keeps the sandbox awake.
    pub async fn start_job(&self, command: impl Into<Command>) -> Result<Job> {
        let command = command.into();
        if command.input.is_some() {
            let hint = "write the input to a file, and redirect from that";
            return Err(Error::invalid("a job cannot take stdin", hint));
        }
        let exec = self.request_for(&command, Mode::Job).await?;
        let mut exchange = self.exchange(Request::Exec(exec.clone()), &command.script).await?;
        let job = exchange.job(Some(STALL_TIMEOUT)).await?;
        history::begin(&exchange, &exec, &command.text(), Some(&job)).await;
        self.notice_queue().add_job_session(command.session_id());
        Ok(Job::new(job))
    }

    /// The running jobs and the last finished ones, oldest first.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        let mut exchange = self.exchange(Request::JobList, &[]).await?;
        let jobs = expect_reply!(exchange, Reply::Jobs { jobs } => jobs.into_iter().map(Job::new).collect())?;
        self.carry_git_state().await;
        Ok(jobs)
    }

    /// Writes a job's log, stdout and stderr together, to `out`; with `follow`, until the job ends.
    /// Returns how many bytes had been dropped, since a log keeps its last 16 MiB.
    pub async fn job_log(
        &self,
        id: &str,
        follow: bool,
        out: impl AsyncWrite + Unpin,
    ) -> Result<u64> {
        self.copy_job_log(id, 0, follow, out, None).await
    }

    /// As [`job_log`](Self::job_log), with `[… N bytes dropped …]` wherever any were.
    #[doc(hidden)]
    pub async fn job_log_with_gaps(
        &self,
        id: &str,
        follow: bool,
        out: impl AsyncWrite + Unpin,
    ) -> Result<u64> {
        self.copy_job_log(id, 0, follow, out, Some(super::output::gap)).await
    }

    /// Writes a job's log from the offset `from`, which counts dropped bytes too. `gap` makes the text that stands for those.
    pub(super) async fn copy_job_log(
        &self,
        id: &str,
        from: u64,
        follow: bool,
        mut out: impl AsyncWrite + Unpin,
        gap: Option<fn(u64) -> String>,
    ) -> Result<u64> {
        const MAX_UNFOLLOWED: usize = 32 << 20;
        let request = Request::JobLog { id: job_id(id)?, follow, from };
        let mut exchange = self.exchange(request, &[]).await?;
        let (mut dropped, mut received) = (0u64, 0usize);
        loop {
            let packet = exchange.next((!follow).then_some(STALL_TIMEOUT)).await?;
            let size = if let Packet::Data(bytes) = &packet { bytes.len() } else { 64 };
            received = received.saturating_add(size);
            let bytes = match packet {
                _ if !follow && received > MAX_UNFOLLOWED => {
                    return Err(exchange.unexpected().await);
                }
                Packet::Data(bytes) => bytes,
                packet => match exchange.decode(&packet).await? {
                    Reply::Dropped { bytes } => {
                        dropped = dropped.saturating_add(bytes);
                        gap.map(|gap| gap(bytes).into()).unwrap_or_default()
                    }
                    _ => {
                        self.carry_git_state().await;
                        return Ok(dropped);
                    }
                },
            };
            let written = out.write_all(&bytes).await;
            written
                .and(out.flush().await)
                .map_err(|error| host_error("cannot write the log", error))?;
        }
    }

    /// Waits for a job to end. The result has no output: that is in the log.
    pub async fn wait_job(&self, id: &str) -> Result<Output> {
        let mut exchange = self.exchange(Request::JobWait { id: job_id(id)? }, &[]).await?;
        let job = exchange.job(None).await?;
        history::end_job(self.context(), id, &job);
        self.carry_git_state().await;
        let finished = job.finished.ok_or_else(|| lost_job(id))?;
        let metadata = &exchange.attachment.record.metadata;
        Ok(Output::new(&self.context().call, finished, metadata, self.take_notices()))
    }

    /// Kills every process that commands and jobs have started or left, so that none can touch what a grader reads.
    /// Only the image's own entrypoint, and what that has started, goes on.
    pub async fn kill_processes(&self) -> Result<()> {
        self.ask_to(Request::KillProcesses).await
    }

    /// Ends a job and all its processes, also those that a finished one left in the background.
    pub async fn kill_job(&self, id: &str) -> Result<Job> {
        let request = Request::JobKill { id: job_id(id)? };
        let job = self.exchange(request, &[]).await?.job(Some(STALL_TIMEOUT)).await?;
        history::end_job(self.context(), id, &job);
        self.carry_git_state().await;
        Ok(Job::new(job))
    }
}

impl Exchange {
    pub(super) async fn job(&mut self, limit: Option<Duration>) -> Result<sandbox_protocol::Job> {
        match self.reply(limit).await? {
            Reply::Job(job) => Ok(job),
            _ => Err(self.unexpected().await),
        }
    }
}

pub(super) fn job_id(id: &str) -> Result<String> {
    check_text("the job's id", id.into())
}
