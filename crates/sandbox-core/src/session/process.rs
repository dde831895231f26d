//! A command while it runs.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::state::task_state::SessionId;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{Ending, Input, Link, LinkError, Mode, Packet, Reply, Request, Sender};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::command::{Command, MAX_OUTPUT};
use super::exchange::{Exchange, expect_reply};
use super::history;
use super::output::{Collector, Output};
use super::sandbox::Sandbox;
use crate::guest::errors::{guest_error, lost, lost_job};
use crate::guest::request::ask;
use crate::repository::watch::after_command;
use crate::stack::boxed;

/// How long the guest is waited for once a command is due to end. It covers a first login and the kill.
const GRACE_TIMEOUT: Duration = Duration::from_secs(20);
/// How much output is accepted after that point. It covers what pipes and the link can hold.
const MAX_LATE_OUTPUT: usize = 16 << 20;

/// What a running command does next.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// It wrote to stdout or, if it is a terminal, to the screen.
    Stdout(Vec<u8>),
    /// It wrote to stderr.
    Stderr(Vec<u8>),
    /// It is over. This is the last event.
    Finished(Output),
}

/// A running command or terminal. Dropping it ends the command and all its processes.
pub struct Process {
    exchange: Exchange,
    control: Control,
    session_id: SessionId,
    due: Option<Instant>,
    grace_left: Duration,
    output_left: usize,
    max_output: usize,
    /// A packet that was read and not yet acted on, such as the one that ends it while git's state is being carried.
    last_packet: Option<Packet>,
    result: Option<Result<Output>>,
    /// Its id in the history and when it began, until its end is there too.
    in_history: Option<(String, Instant)>,
    /// Ends the task that writes its input.
    feeding: Option<DropGuard>,
}

/// The input side of a [`Process`], usable while its events are awaited.
#[derive(Clone)]
pub struct Control {
    sender: Sender,
    cancelled: Arc<watch::Sender<bool>>,
    /// Its pid, and the link on which to signal it.
    process: Option<(u32, Link)>,
}

impl Sandbox {
    /// Runs a command to its end and collects its output. Dropping the future ends the command.
    ///
    /// A non-zero exit or a time-out is a result, not an error.
    pub async fn exec(&self, command: impl Into<Command>) -> Result<Output> {
        self.spawn(command).await?.collect().await
    }

    /// Starts a command whose output is read as it comes.
    pub async fn spawn(&self, command: impl Into<Command>) -> Result<Process> {
        self.start(command.into(), Mode::Foreground).await
    }

    pub(super) async fn start(&self, command: Command, mode: Mode) -> Result<Process> {
        let exec = self.request_for(&command, mode).await?;
        let (timeout, session_id) =
            (exec.timeout_ms.map(Duration::from_millis), command.session_id());
        let request = Request::Exec(exec.clone());
        let exchange = self.exchange(request, &command.script).await?;
        let in_history = history::begin(&exchange, &exec, &command.text(), None).await;
        let mut process = Process::new(exchange, session_id);
        if let Some(input) = command.input {
            let (control, feeding) = (process.control(), CancellationToken::new());
            process.feeding = Some(feeding.clone().drop_guard());
            tokio::spawn(feeding.run_until_cancelled_owned(async move {
                if control.write(&input).await.is_ok() {
                    control.close_stdin().await;
                }
            }));
        }
        // A detached command's time stands still while the sandbox is paused.
        process.due = timeout.filter(|_| exec.detached.is_none()).map(|it| Instant::now() + it);
        process.max_output = command.max_output;
        process.in_history = in_history.map(|id| (id, Instant::now()));
        if exec.reports_pid
            && process.exchange.attachment.guest_version >= Request::KillProcesses.min_version()
        {
            process.await_pid().await;
        }
        Ok(process)
    }
}

impl Process {
    /// One whose request has been sent. It has no time-out and no input yet.
    pub(super) fn new(exchange: Exchange, session_id: SessionId) -> Self {
        let cancelled = Arc::new(watch::Sender::new(false));
        Self {
            control: Control { sender: exchange.sender.clone(), cancelled, process: None },
            exchange,
            session_id,
            due: None,
            grace_left: GRACE_TIMEOUT,
            output_left: MAX_LATE_OUTPUT,
            max_output: MAX_OUTPUT,
            last_packet: None,
            result: None,
            in_history: None,
            feeding: None,
        }
    }

    /// Reads the guest's first answer. Any but the pid is left for the first event.
    async fn await_pid(&mut self) {
        let Ok(packet) = self.receive().await else { return };
        match packet.message() {
            Ok(Reply::Spawned { pid, .. }) => {
                self.control.process = Some((pid, self.exchange.attachment.link.clone()))
            }
            _ => self.last_packet = Some(packet),
        }
    }

    /// Reads the first answer about a detached command: its pid, and whether it runs on a terminal.
    pub(super) async fn await_detached(&mut self) -> Result<(u32, bool)> {
        let exchange = &mut self.exchange;
        expect_reply!(exchange, Reply::Spawned { pid, on_terminal } => (pid, on_terminal))
    }

    /// Notes that a detached command goes on, so that the history does not call it cancelled.
    pub(super) fn leave(&mut self) {
        if let Some((id, _)) = self.in_history.take() {
            history::end(self.exchange.sandbox.context(), &id, None);
        }
    }

    /// A handle for its input, and to cancel it.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Waits for the next event. After [`Event::Finished`] there is none, and asking is an error.
    /// No output is lost if the future is dropped.
    pub async fn next(&mut self) -> Result<Event> {
        match self.result {
            Some(Ok(_)) => Err(Error::invalid(
                "the command is over, and has no more events",
                "stop at `Event::Finished`",
            )),
            _ => self.advance().await,
        }
    }

    /// Waits for the next event. After the last one, or an error, it gives the same again.
    async fn advance(&mut self) -> Result<Event> {
        while self.result.is_none() {
            let packet = match self.last_packet.take() {
                Some(last) => Ok(last),
                None => self.receive().await,
            };
            let packet = match packet {
                Ok(Packet::Data(bytes)) => return Ok(Event::Stdout(bytes)),
                Ok(Packet::Diagnostic(bytes)) => return Ok(Event::Stderr(bytes)),
                Ok(control) => control,
                Err(error) => {
                    self.result = Some(Err(self.exchange.broken(error).await));
                    break;
                }
            };
            let Exchange { sandbox, attachment, .. } = &self.exchange;
            let context = sandbox.context();
            self.result = match self.exchange.decode(&packet).await {
                Ok(Reply::Finished(finished)) => {
                    // Should this future be dropped meanwhile, the next one starts over from here.
                    self.last_packet = Some(packet);
                    if !sandbox.0.is_borrowed {
                        let carried = boxed(|| {
                            after_command(context, attachment, &finished.git_fingerprints)
                        })
                        .await;
                        sandbox.notice_queue().add_once(carried);
                    }
                    let notices = sandbox.notice_queue().take_for(context, &self.session_id);
                    let metadata = &attachment.record.metadata;
                    Some(Ok(Output::new(&context.call, finished, metadata, notices)))
                }
                Ok(Reply::Job(job)) if !job.running => Some(Err(lost_job(&job.id))),
                Ok(Reply::Unknown) => None,
                Ok(_) => Some(Err(self.exchange.unexpected().await)),
                Err(error) => Some(Err(error)),
            };
        }
        if let Some(Ok(output)) = &self.result {
            let (outcome, exit_code, ms) =
                (output.outcome(), output.exit_code(), output.duration().as_millis());
            tracing::debug!(parent: &self.exchange.span, ?outcome, exit_code, ms, "the command is over");
        }
        self.note_end();
        self.result.clone().unwrap_or_else(|| Err(ended())).map(Event::Finished)
    }

    /// Writes the command's end to the history. With no result yet, it is being dropped, which cancels it.
    fn note_end(&mut self) {
        let Some((id, began)) = self.in_history.take() else { return };
        let how = match &self.result {
            Some(Ok(output)) => Some((output.ending, output.duration().as_millis() as u64)),
            Some(Err(error)) if error.kind() == ErrorKind::OutcomeUnknown => None,
            // It was refused, and never began.
            Some(Err(_)) => Some((Ending::Exited(126), 0)),
            None => Some((Ending::Cancelled, began.elapsed().as_millis() as u64)),
        };
        history::end(self.exchange.sandbox.context(), &id, how);
    }

    /// Waits for its end, and keeps the head and tail of the output that has not been read yet.
    pub async fn collect(mut self) -> Result<Output> {
        let mut stdout = Collector::new(self.max_output);
        let mut stderr = Collector::new(self.max_output);
        loop {
            match self.advance().await? {
                Event::Stdout(bytes) => stdout.push(&bytes),
                Event::Stderr(bytes) => stderr.push(&bytes),
                Event::Finished(mut output) => {
                    (output.stdout, output.stderr) = (stdout.finish(), stderr.finish());
                    return Ok(output);
                }
            }
        }
    }

    /// Waits for the next packet, and enforces the timeout, which the guest keeps but is not trusted to. Only time
    /// spent waiting for the guest counts against it, so a slow reader costs no result.
    async fn receive(&mut self) -> Result<Packet, LinkError> {
        let mut cancelled = self.control.cancelled.subscribe();
        let due = self.due.unwrap_or_else(Instant::now);
        tokio::select! {
            biased;
            _ = cancelled.wait_for(|cancelled| *cancelled) => {}
            () = sleep_until(due), if self.due.is_some() => {}
            packet = self.exchange.receiver.next() => return packet,
        }
        let waiting = Instant::now();
        let packet = tokio::time::timeout(self.grace_left, self.exchange.receiver.next())
            .await
            .map_err(|_| LinkError::Silent)??;
        self.grace_left = self.grace_left.saturating_sub(waiting.elapsed());
        // A first login delays the guest's own clock, and the command may rightly write until then.
        if self.grace_left < GRACE_TIMEOUT / 2
            || *cancelled.borrow()
            || waiting > due + GRACE_TIMEOUT
        {
            let (Packet::Data(bytes) | Packet::Diagnostic(bytes) | Packet::Control(bytes)) =
                &packet;
            let late = LinkError::Violation("output long after the command's end".into());
            self.output_left = self.output_left.checked_sub(bytes.len() + 64).ok_or(late)?;
        }
        Ok(packet)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A `Control` that lives on would keep the channel open.
        self.exchange.receiver.close();
        self.note_end();
    }
}

impl Control {
    /// Writes to the command's stdin, waiting while it does not read. It fails once the command is over.
    pub async fn write(&self, bytes: &[u8]) -> Result<()> {
        self.sender.data(bytes).await.map_err(|_| ended())
    }

    /// The id of its process in the sandbox. `None` without [`Command::with_pid`], and if it could not start.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|(pid, _)| *pid)
    }

    /// Sends a signal, by its number on Linux. A lone program gets it itself, and a longer script's whole process group does.
    /// It is no error if the command is over.
    pub async fn send_signal(&self, signal: u8) -> Result<()> {
        let no_pid = || {
            Error::invalid(
                "the command has no known process",
                "start it `with_pid`, and check its result",
            )
        };
        let (pid, link) = self.process.as_ref().ok_or_else(no_pid)?;
        match ask(link, &Request::Signal { pid: *pid, signal }).await.map_err(lost)? {
            Reply::Failed(failure) => Err(guest_error(failure)),
            _ => Ok(()),
        }
    }

    /// Ends the command's input.
    pub async fn close_stdin(&self) {
        self.send(Input::End).await;
    }

    /// Changes a terminal's size.
    pub async fn resize(&self, rows: u16, columns: u16) {
        self.send(Input::Resize { rows, columns }).await;
    }

    async fn send(&self, input: Input) {
        // It fails only once the command is over or lost, which the process's next event tells.
        let _ = self.sender.message(&input).await;
    }

    /// Ends the command and all its processes. Its outcome is then [`Cancelled`](crate::Outcome::Cancelled).
    pub fn cancel(&self) {
        self.sender.interrupt();
        self.cancelled.send_replace(true);
    }
}

fn ended() -> Error {
    let message = "the command is over, and takes no more input";
    Error::invalid(message, "read its result from the process")
}

impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Process").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Control {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Control").finish_non_exhaustive()
    }
}
