//! Programs that outlive their caller, and that any handle can join by their pid.

use sandbox_domain::state::task_state::SessionId;
use sandbox_domain::{Error, Result};
use sandbox_protocol::{DetachedAction, Input, Mode, Reply, Request};

use super::command::Command;
use super::exchange::{Exchange, expect_reply};
use super::process::{Event, Process};
use super::sandbox::Sandbox;

/// A program from [`Sandbox::spawn_detached`]. Once it is over, each method is [`NotFound`](sandbox_domain::ErrorKind::NotFound).
#[derive(Debug, Clone)]
pub struct Detached {
    sandbox: Sandbox,
    pid: u32,
}

/// The output of a detached program. Dropping it leaves the program running.
#[derive(Debug)]
pub struct Attached {
    process: Process,
    pid: u32,
    is_on_terminal: bool,
}

#[doc(hidden)]
impl Sandbox {
    /// Starts a [`Command::program`] that goes on when this process ends, on a terminal of `size` rows and columns if one is given.
    ///
    /// Unlike a job it can take input, and keeps its two streams apart. It has no time-out unless it sets one, and no log:
    /// it waits for a reader that is attached, and otherwise its last 1 MiB is kept for the next. A listing gives `label` back.
    pub async fn spawn_detached(
        &self,
        mut command: Command,
        label: &str,
        size: Option<(u16, u16)>,
    ) -> Result<Attached> {
        if command.input.is_some() {
            let hint = "use `piped_stdin`, and `Detached::write`";
            return Err(Error::invalid("a detached program takes no fixed input", hint));
        }
        (command.detached, command.reports_pid) = (Some(label.into()), false);
        let process = match size {
            Some((rows, columns)) => {
                self.start(command.on_terminal(), Mode::Terminal { rows, columns }).await?
            }
            None => self.start(command, Mode::Foreground).await?,
        };
        Attached::to(process).await
    }

    /// The pid and the label of each detached program that runs. The labels are the sandbox's own text.
    pub async fn list_detached(&self) -> Result<Vec<(u32, String)>> {
        let mut exchange = self.exchange(Request::DetachedList, &[]).await?;
        let commands = expect_reply!(exchange, Reply::Detached { commands } => commands)?;
        Ok(commands.into_iter().map(|command| (command.pid, command.label)).collect())
    }

    /// The detached program that has this pid.
    pub fn detached(&self, pid: u32) -> Detached {
        Detached { sandbox: self.clone(), pid }
    }
}

impl Detached {
    /// Reads its output from where the last reader left off. That works after its end too, if nobody was there to see it.
    pub async fn attach(&self) -> Result<Attached> {
        let exchange = self.begin(DetachedAction::Attach, &[]).await?;
        Attached::to(Process::new(exchange, SessionId::new(None, ""))).await
    }

    /// Writes to its stdin or its terminal, and waits while it does not read.
    pub async fn write(&self, bytes: &[u8]) -> Result<()> {
        let mut exchange = self.begin(DetachedAction::Write, bytes).await?;
        // If the guest has closed the channel, its reply says why.
        let _ = exchange.sender.message(&Input::End).await;
        expect_reply!(exchange, Reply::Done => ())
    }

    /// Ends its input.
    pub async fn close_stdin(&self) -> Result<()> {
        self.act(DetachedAction::CloseStdin).await
    }

    /// Changes the size of its terminal.
    pub async fn resize(&self, rows: u16, columns: u16) -> Result<()> {
        self.act(DetachedAction::Resize { rows, columns }).await
    }

    /// Sends its process group a signal, by its number on Linux.
    pub async fn send_signal(&self, signal: u8) -> Result<()> {
        self.act(DetachedAction::Signal { signal }).await
    }

    async fn act(&self, action: DetachedAction) -> Result<()> {
        let mut exchange = self.begin(action, &[]).await?;
        expect_reply!(exchange, Reply::Done => ())
    }

    async fn begin(&self, action: DetachedAction, body: &[u8]) -> Result<Exchange> {
        self.sandbox.exchange(Request::Detached { pid: self.pid, action }, body).await
    }
}

impl Attached {
    async fn to(mut process: Process) -> Result<Self> {
        let (pid, is_on_terminal) = process.await_detached().await?;
        Ok(Self { process, pid, is_on_terminal })
    }

    /// Whether it runs on a terminal, whose screen is then its stdout.
    pub fn is_on_terminal(&self) -> bool {
        self.is_on_terminal
    }

    /// The id of its process in the sandbox.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// As [`Process::next`].
    pub async fn next(&mut self) -> Result<Event> {
        self.process.next().await
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.process.leave();
    }
}
