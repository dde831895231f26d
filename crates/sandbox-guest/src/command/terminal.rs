//! An interactive shell or a command on a pseudo-terminal. It starts from the saved state and commits nothing.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use rustix::process::Signal;
use sandbox_protocol::{Channel, Ending, Failure, Finished, Input, Packet, Receiver, Reply};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::late_output;
use super::run::{ShellExit, not_started, run};
use crate::best_effort::best_effort;
use crate::guest::Guest;
use crate::process::pty::{self, failed};
use crate::process::stream::Stream;
use crate::shell::launch::Launch;
use crate::shell::pool::FEED_FD;
use crate::shell::program::ShellKind;

const END_OF_FILE: &[u8] = b"\x04";

pub async fn serve(
    guest: &Guest,
    launch: Launch,
    rows: u16,
    columns: u16,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let terminal = pty::open(&launch.user, rows, columns)?;
    if launch.exec.on_terminal {
        command(guest, launch, terminal, channel).await
    } else {
        shell(guest, launch, terminal, channel).await
    }
}

async fn command(
    guest: &Guest,
    mut launch: Launch,
    (keyboard, screen, slave): (Stream, Stream, OwnedFd),
    Channel { sender, receiver }: &mut Channel,
) -> Result<Reply, Failure> {
    let shell = guest.shells.on_terminal(&launch.user, screen, slave)?;
    let input = async |_| type_keys(receiver, &keyboard).await;
    let output = async |bytes: &[u8]| best_effort(sender.data(bytes).await);
    let ShellExit { finished, report, .. } =
        run(guest, &mut launch, shell, input, output, output, sender.interrupted()).await;
    not_started(&finished, &report).map_or(Ok(Reply::Finished(finished)), Err)
}

async fn type_keys(receiver: &mut Receiver, keyboard: &Stream) {
    while let Ok(packet) = receiver.next().await {
        match (&packet, packet.message()) {
            (Packet::Data(bytes), _) => best_effort(keyboard.write_all(bytes).await),
            (_, Ok(Input::Resize { rows, columns })) => pty::resize(keyboard, rows, columns),
            // Typed before the shell is at its prompt, the key is lost, so it is repeated.
            (_, Ok(Input::End)) => {
                while keyboard.write_all(END_OF_FILE).await.is_ok() {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
            _ => {}
        }
    }
}

async fn shell(
    guest: &Guest,
    launch: Launch,
    (keyboard, screen, slave): (Stream, Stream, OwnedFd),
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let refusals = guest.network.refusals.mark();
    let as_user = launch.user.impersonate();
    let (feed, child_feed) = Stream::to_child().map_err(failed)?;
    drop(as_user);
    let mut command = guest.shells.command(&launch.user)?;
    let rc_file = format!("/proc/self/fd/{FEED_FD}");
    match guest.shells.kind() {
        ShellKind::Bash => command.args(["--rcfile", &rc_file, "-i"]),
        ShellKind::Posix => command.arg("-i").env("ENV", &rc_file),
    };
    let again = || slave.try_clone().map_err(failed);
    command.stdin(again()?).stdout(again()?).stderr(slave);
    let child =
        guest.processes.spawn(command, &launch.user, &[(child_feed.as_raw_fd(), FEED_FD)], true)?;
    drop(child_feed);

    let Channel { sender, receiver } = channel;
    let started = Instant::now();
    let cut_off = watch::Sender::new(false);
    let input = async {
        best_effort(feed.write_all(&launch.rc_file()).await);
        drop(feed);
        type_keys(receiver, &keyboard).await;
        std::future::pending().await
    };
    let supervise = async {
        let ending = tokio::select! {
            ending = input => ending,
            ending = child.wait() => ending,
            () = sender.interrupted() => {
                // As when a terminal's window is closed: the shell's jobs end, and `nohup` ones live on.
                child.signal(Signal::HUP);
                if timeout(Duration::from_secs(1), child.wait()).await.is_err() {
                    child.kill_tree().await;
                }
                Ending::Cancelled
            }
        };
        // The screen closes by itself unless a process that was left behind holds it.
        let _ = timeout(late_output::LEFTOVER_TIMEOUT, cut_off.closed()).await;
        cut_off.send_replace(true);
        ending
    };
    let output =
        screen.pump(cut_off.subscribe(), async |bytes| best_effort(sender.data(bytes).await));
    let (ending, ()) = tokio::join!(supervise, output);
    Ok(Reply::Finished(Finished {
        git_fingerprints: Vec::new(),
        ending,
        duration_ms: started.elapsed().as_millis() as u64,
        cwd: launch.dir(),
        findings: [launch.findings, guest.network.refusals.since(refusals)].concat(),
    }))
}
