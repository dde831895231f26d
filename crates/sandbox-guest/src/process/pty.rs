//! Pseudo-terminals.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use sandbox_protocol::Failure;

use super::stream::Stream;
use crate::best_effort::best_effort;
use crate::users::user::User;

/// Opens a terminal for `user`. Gives its input, its output, and the end for a child.
pub fn open(user: &User, rows: u16, columns: u16) -> Result<(Stream, Stream, OwnedFd), Failure> {
    let streams = pair(user).and_then(|(master, slave)| {
        Ok((Stream::new(master.try_clone()?)?, Stream::new(master)?, slave))
    });
    let (keyboard, screen, slave) = streams.map_err(failed)?;
    resize(&keyboard, rows, columns);
    Ok((keyboard, screen, slave))
}

pub fn failed(error: io::Error) -> Failure {
    Failure::io("cannot open a terminal", error)
}

fn pair(user: &User) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(ptsname(&master, Vec::new())?, flags, Mode::empty())?;
    if let Some(ids) = &user.switch {
        rustix::fs::fchown(&slave, Some(ids.uid), None)?;
    }
    Ok((master, slave))
}

pub fn resize(terminal: &Stream, rows: u16, columns: u16) {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    best_effort(tcsetwinsize(terminal.fd(), size));
}
