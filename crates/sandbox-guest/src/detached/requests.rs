//! Starting a detached command, and serving the requests that name one.

use std::rc::Rc;
use std::time::Duration;

use rustix::process::kill_process_group;
use sandbox_protocol::{
    Channel, DetachedAction, Ending, Failure, FailureKind, Mode, Packet, Reply, Sender,
};
use tokio::sync::Mutex;

use super::output::{Next, Output};
use super::table::Entry;
use crate::best_effort::best_effort;
use crate::command::direct;
use crate::command::run::{ShellExit, run};
use crate::guest::Guest;
use crate::process::stream::{Stream, read_input};
use crate::process::{pty, signals};
use crate::shell::launch::Launch;

/// Starts the command, and sends its pid, its output and its end for as long as the channel is open.
pub async fn start(
    guest: &Rc<Guest>,
    mut launch: Launch,
    sender: &Sender,
) -> Result<Reply, Failure> {
    guest.detached.make_room()?;
    let (process, terminal) = match launch.exec.mode {
        Mode::Terminal { rows, columns } => {
            let (keyboard, screen, terminal) = pty::open(&launch.user, rows, columns)?;
            (direct::start(guest, &launch, Some((screen, terminal)))?, Some(keyboard))
        }
        _ => (direct::start(guest, &launch, None)?, None),
    };
    let takes_input = launch.exec.stdin || terminal.is_some();
    let input = takes_input.then(|| terminal.as_ref().unwrap_or(&process.stdin).duplicate());
    let entry = Rc::new(Entry {
        child: process.child.clone(),
        label: launch.exec.detached.take().unwrap_or_default(),
        output: Output::default(),
        // With no descriptor left for it, each write says that its stdin is closed.
        stdin: Mutex::new(input.and_then(Result::ok)),
        is_on_terminal: terminal.is_some(),
        terminal: terminal.into(),
    });
    guest.detached.add(entry.clone());
    let (own_guest, own_entry) = (guest.clone(), entry.clone());
    tokio::task::spawn_local(async move {
        let (guest, Entry { output, stdin, terminal, .. }) = (&own_guest, &*own_entry);
        let _busy = guest.lifetime.busy();
        let limit = launch.exec.timeout_ms.take().map(Duration::from_millis);
        let timed_out = async {
            match limit {
                Some(limit) => guest.pause.sleep_unpaused(limit).await,
                None => std::future::pending().await,
            }
        };
        let stdout = async |bytes: &[u8]| output.push(Packet::Data(bytes.into())).await;
        let stderr = async |bytes: &[u8]| output.push(Packet::Diagnostic(bytes.into())).await;
        let ShellExit { mut finished, .. } =
            run(guest, &mut launch, process, async |_| {}, stdout, stderr, timed_out).await;
        if finished.ending == Ending::Cancelled {
            finished.ending = Ending::TimedOut;
        }
        output.finish(finished);
        terminal.take();
        stdin.lock().await.take();
    });
    attach(guest, &entry, sender).await
}

pub async fn serve(
    guest: &Guest,
    pid: u32,
    action: DetachedAction,
    Channel { sender, receiver }: &mut Channel,
) -> Result<Reply, Failure> {
    let is_there = |entry: &Rc<Entry>| action == DetachedAction::Attach || !entry.child.has_ended();
    let entry = guest.detached.get(pid).filter(is_there).ok_or_else(|| {
        Failure::new(FailureKind::NotFound, format!("process with pid {pid} not found"))
    })?;
    let refusal = |why| Failure::new(FailureKind::InvalidInput, format!("process {pid} {why}"));
    match action {
        DetachedAction::Attach => return attach(guest, &entry, sender).await,
        DetachedAction::Write => {
            let write = async {
                let stdin = entry.stdin.lock().await;
                let closed = || refusal("has no open stdin");
                let stdin: &Stream = stdin.as_ref().ok_or_else(closed)?;
                let is_whole = read_input(receiver, async |bytes| stdin.write_all(bytes).await);
                is_whole.await.then_some(()).ok_or_else(closed)
            };
            tokio::select! {
                biased;
                written = write => written?,
                _ = entry.child.wait() => return Err(refusal("ended before it read its input")),
                () = sender.interrupted() => {}
            }
        }
        DetachedAction::CloseStdin if entry.is_on_terminal => {
            return Err(refusal("runs on a terminal: send Ctrl-D to end its input"));
        }
        DetachedAction::CloseStdin => drop(entry.stdin.lock().await.take()),
        DetachedAction::Resize { rows, columns } => {
            let terminal = entry.terminal.borrow();
            pty::resize(
                terminal.as_ref().ok_or_else(|| refusal("has no terminal"))?,
                rows,
                columns,
            );
        }
        DetachedAction::Signal { signal } => {
            best_effort(kill_process_group(entry.child.pid, signals::numbered(signal)?));
        }
    }
    Ok(Reply::Done)
}

async fn attach(guest: &Guest, entry: &Rc<Entry>, sender: &Sender) -> Result<Reply, Failure> {
    let reader = entry.output.reader();
    let send = async {
        let mut sent = sender
            .message(&Reply::Spawned { pid: entry.pid(), on_terminal: entry.is_on_terminal })
            .await;
        while sent.is_ok() {
            sent = match reader.next().await {
                Next::Piece(piece) => sender.packet(&piece).await,
                Next::Finished(finished) => {
                    guest.detached.remove(entry);
                    return Ok(Reply::Finished(finished));
                }
                Next::LeftBehind => {
                    let message = "this reader fell more than 1 MiB behind another";
                    return Err(Failure::new(FailureKind::LimitExceeded, message));
                }
            };
        }
        Ok(Reply::Done)
    };
    tokio::select! {
        biased;
        () = sender.interrupted() => Ok(Reply::Done),
        reply = send => reply,
    }
}
