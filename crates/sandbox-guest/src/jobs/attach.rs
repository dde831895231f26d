//! Joining a channel to the terminal of a job. The job goes on when the channel closes.

use sandbox_protocol::{Channel, Failure, FailureKind, Input, Packet, Receiver, Reply, Sender};

use super::display::{Display, Viewer};
use super::screen::Screen;
use super::table::JobEntry;
use crate::best_effort::best_effort;
use crate::guest::Guest;
use crate::process::pty;

/// How much of its log gives the last screen of a job of an earlier boot.
const MAX_REPLAYED: u64 = 1 << 20;

/// Attaches to a job that has just been started, and has printed nothing yet.
pub async fn to_new(entry: &JobEntry, channel: &mut Channel) -> Result<Reply, Failure> {
    let job = Reply::Job(entry.job.borrow().clone());
    let Some(display) = entry.display.get() else { return Ok(job) };
    let viewer = display.attach(false);
    best_effort(channel.sender.message(&job).await);
    serve(entry, display, viewer, channel).await
}

pub async fn to_existing(
    guest: &Guest,
    id: &str,
    (rows, columns): (u16, u16),
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let entry = guest.jobs.get(id)?;
    if !entry.job.borrow().has_screen {
        return Err(Failure::new(FailureKind::InvalidInput, format!("job {id} has no screen")));
    }
    let display = entry.display.get_or_init(|| Display::new(replay(&entry, rows, columns)));
    resize(&entry, display, rows, columns);
    let viewer = display.attach(true);
    // This wakes the terminal that was attached, so that it leaves.
    entry.job.send_modify(|_| {});
    serve(&entry, display, viewer, channel).await
}

fn replay(entry: &JobEntry, rows: u16, columns: u16) -> Screen {
    let mut screen = Screen::new(rows, columns);
    let mut position = entry.log.written().saturating_sub(MAX_REPLAYED);
    while let Ok((dropped, bytes)) = entry.log.read(position)
        && !bytes.is_empty()
    {
        screen.write(&bytes);
        position += dropped + bytes.len() as u64;
    }
    screen
}

fn resize(entry: &JobEntry, display: &Display, rows: u16, columns: u16) {
    display.resize(rows, columns);
    if let Some(keyboard) = &*entry.keyboard.borrow() {
        pty::resize(keyboard, rows, columns);
    }
}

async fn serve(
    entry: &JobEntry,
    display: &Display,
    viewer: Viewer<'_>,
    Channel { sender, receiver }: &mut Channel,
) -> Result<Reply, Failure> {
    tokio::select! {
        biased;
        reply = send_output(entry, &viewer, sender) => reply,
        () = sender.interrupted() => Ok(Reply::Done),
        () = read_input(entry, display, receiver) => Ok(Reply::Done),
    }
}

async fn send_output(
    entry: &JobEntry,
    viewer: &Viewer<'_>,
    sender: &Sender,
) -> Result<Reply, Failure> {
    let mut changes = entry.job.subscribe();
    loop {
        if viewer.is_replaced() {
            return Err(Failure::new(FailureKind::Conflict, "another terminal has attached"));
        }
        let is_running = changes.borrow_and_update().running;
        best_effort(sender.data(&viewer.take()).await);
        if !is_running {
            let job = entry.job.borrow().clone();
            return Ok(job.finished.clone().map_or(Reply::Job(job), Reply::Finished));
        }
        best_effort(changes.changed().await);
    }
}

async fn read_input(entry: &JobEntry, display: &Display, receiver: &mut Receiver) {
    while let Ok(packet) = receiver.next().await {
        let keyboard = entry.keyboard.borrow().clone();
        match (&packet, keyboard) {
            (Packet::Data(keys), Some(keyboard)) => best_effort(keyboard.write_all(keys).await),
            _ => {
                if let Ok(Input::Resize { rows, columns }) = packet.message() {
                    resize(entry, display, rows, columns);
                }
            }
        }
    }
}
