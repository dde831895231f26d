//! Shells and commands on a terminal, and jobs that a terminal can leave and come back to.

use sandbox_domain::Result;
use sandbox_domain::state::task_state::SessionId;
use sandbox_protocol::{JobScreen, Mode, Request};

use super::command::Command;
use super::exchange::STALL_TIMEOUT;
use super::history;
use super::jobs::{Job, job_id};
use super::process::Process;
use super::sandbox::Sandbox;

impl Sandbox {
    /// Opens an interactive shell on a terminal. It starts from the saved shell state and saves none.
    ///
    /// `options` gives the user, session, directory and variables; its script and time-out are not used.
    pub async fn terminal(&self, options: Command, rows: u16, columns: u16) -> Result<Process> {
        self.start(options, Mode::Terminal { rows, columns }).await
    }

    /// Starts a command on a terminal. It has no time-out unless it sets one, and saves no shell state.
    pub async fn spawn_on_terminal(
        &self,
        command: impl Into<Command>,
        rows: u16,
        columns: u16,
    ) -> Result<Process> {
        self.start(command.into().on_terminal(), Mode::Terminal { rows, columns }).await
    }

    /// Starts a job on a terminal, and attaches to it. Listings call it `title`.
    ///
    /// Dropping the process only detaches, and [`attach`](Self::attach) returns to it.
    #[doc(hidden)]
    pub async fn start_attached(
        &self,
        command: impl Into<Command>,
        title: &str,
        rows: u16,
        columns: u16,
    ) -> Result<(Job, Process)> {
        let command = command.into().on_terminal();
        let mut exec = self.request_for(&command, Mode::Job).await?;
        exec.screen = Some(JobScreen { title: title.into(), rows, columns });
        let mut exchange = self.exchange(Request::Exec(exec.clone()), &command.script).await?;
        let job = exchange.job(Some(STALL_TIMEOUT)).await?;
        history::begin(&exchange, &exec, title.as_bytes(), Some(&job)).await;
        Ok((Job::new(job), Process::new(exchange, command.session_id())))
    }

    /// Attaches to a job from [`start_attached`](Self::start_attached), in place of any other terminal.
    ///
    /// The first output redraws its screen. If it is over, its result follows that. Dropping the process detaches.
    #[doc(hidden)]
    pub async fn attach(&self, id: &str, rows: u16, columns: u16) -> Result<Process> {
        let request = Request::JobAttach { id: job_id(id)?, rows, columns };
        Ok(Process::new(self.exchange(request, &[]).await?, SessionId::new(None, "")))
    }
}
