//! An interactive shell on a pseudo-terminal. It starts from the saved state and commits nothing.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use sandbox_protocol::{Channel, Ending, Failure, Finished, Input, Packet, Reply};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::late_output;
use crate::guest::Guest;
use crate::process::stream::Stream;
use crate::shell::{FEED_FD, Flavour, Launch};
use crate::users::setup::User;

const END_OF_FILE: &[u8] = b"\x04";

pub async fn serve(
    guest: &Rc<Guest>,
    launch: Launch,
    rows: u16,
    columns: u16,
    channel: &mut Channel,
) -> Result<Reply, Failure> {
    let (keyboard, screen, slave) = open(&launch.user, rows, columns)?;
    let (feed, child_feed) = launch.user.as_owner(Stream::to_child).map_err(failed)?;
    let mut command = guest.shells.command(guest, &launch.user)?;
    let rc_file = format!("/proc/self/fd/{FEED_FD}");
    match guest.shells.flavour() {
        Flavour::Bash => command.args(["--rcfile", &rc_file, "-i"]),
        Flavour::Posix => command.arg("-i").env("ENV", &rc_file),
    };
    command
        .stdin(slave.try_clone().map_err(failed)?)
        .stdout(slave.try_clone().map_err(failed)?)
        .stderr(slave);
    let child =
        guest.processes.spawn(command, &launch.user, &[(child_feed.as_raw_fd(), FEED_FD)], true)?;
    drop(child_feed);

    let Channel { sender, receiver } = channel;
    let started = Instant::now();
    let cut_off = watch::Sender::new(false);
    let input = async {
        let _ = feed.write_all(&launch.rc_file()).await;
        drop(feed);
        while let Ok(packet) = receiver.next().await {
            match (&packet, packet.message()) {
                (Packet::Data(bytes), _) => drop(keyboard.write_all(bytes).await),
                (_, Ok(Input::Resize { rows, columns })) => resize(&keyboard, rows, columns),
                // Typed before the shell is at its prompt, the key is lost, so it is repeated.
                (_, Ok(Input::End)) => {
                    while keyboard.write_all(END_OF_FILE).await.is_ok() {
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                }
                _ => {}
            }
        }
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
        let _ = timeout(late_output::GRACE, cut_off.closed()).await;
        cut_off.send_replace(true);
        ending
    };
    let output = screen.pump(cut_off.subscribe(), async |bytes| drop(sender.data(bytes).await));
    let (ending, ()) = tokio::join!(supervise, output);
    Ok(Reply::Finished(Finished {
        ending,
        duration_ms: started.elapsed().as_millis() as u64,
        cwd: launch.dir(),
        findings: launch.findings,
    }))
}

/// Gives the keyboard, the screen, and the end for a child.
pub fn open(user: &User, rows: u16, columns: u16) -> Result<(Stream, Stream, OwnedFd), Failure> {
    let streams = pair(user).and_then(|(master, slave)| {
        Ok((Stream::new(master.try_clone()?)?, Stream::new(master)?, slave))
    });
    let (keyboard, screen, slave) = streams.map_err(failed)?;
    resize(&keyboard, rows, columns);
    Ok((keyboard, screen, slave))
}

fn failed(error: io::Error) -> Failure {
    Failure::io("cannot open a terminal", error)
}

fn pair(user: &User) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&master)?;
    let slave = rustix::fs::open(
        ptsname(&master, Vec::new())?,
        OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    if let Some(ids) = &user.switch {
        rustix::fs::fchown(&slave, Some(ids.uid), None)?;
    }
    Ok((master, slave))
}

fn resize(terminal: &Stream, rows: u16, columns: u16) {
    let _ = tcsetwinsize(
        terminal.fd(),
        Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 },
    );
}
