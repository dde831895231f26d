//! `guest connect`: joins the stream of an engine's exec to the serving guest.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio, read, write};

use crate::best_effort::best_effort;
use crate::storage::state_files::SOCKET;

/// The wait for the guest's socket. Under an image's own init, the guest starts some time after the container.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(45);

/// Bytes on their way in one direction.
struct Flow<'a> {
    from: BorrowedFd<'a>,
    to: BorrowedFd<'a>,
    buffer: Vec<u8>,
    pending: std::ops::Range<usize>,
}

impl<'a> Flow<'a> {
    fn new(from: BorrowedFd<'a>, to: BorrowedFd<'a>) -> Self {
        Self { from, to, buffer: vec![0; 256 << 10], pending: 0..0 }
    }

    fn interest(&self) -> PollFd<'a> {
        let (fd, event) = if self.pending.is_empty() {
            (self.from, PollFlags::IN)
        } else {
            (self.to, PollFlags::OUT)
        };
        PollFd::from_borrowed_fd(fd, event)
    }

    /// Moves what it can without blocking. False at the end of the stream.
    fn advance(&mut self) -> Result<bool, Errno> {
        if self.pending.is_empty() {
            self.pending = 0..read(self.from, &mut self.buffer[..])?;
            if self.pending.is_empty() {
                return Ok(false);
            }
        }
        self.pending.start += write(self.to, &self.buffer[self.pending.clone()])?;
        Ok(true)
    }
}

pub fn run() -> io::Result<()> {
    let socket = connect()?;
    let (stdin, stdout) = (rustix::stdio::stdin(), rustix::stdio::stdout());
    ioctl_fionbio(&socket, true)?;
    ioctl_fionbio(stdout, true)?;
    best_effort(rustix::pipe::fcntl_setpipe_size(stdout, 1 << 20));
    let mut flows = [Flow::new(stdin, socket.as_fd()), Flow::new(socket.as_fd(), stdout)];
    loop {
        let mut ready = [flows[0].interest(), flows[1].interest()];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        for (flow, ready) in flows.iter_mut().zip(&ready) {
            if !ready.revents().is_empty()
                && !matches!(flow.advance(), Ok(true) | Err(Errno::AGAIN | Errno::INTR))
            {
                return Ok(());
            }
        }
    }
}

fn connect() -> io::Result<UnixStream> {
    let started = Instant::now();
    // If the guest is pid 1 it listens within moments, or its socket was deleted.
    let guest_is_init = std::fs::read("/proc/1/cmdline")
        .is_ok_and(|line| line.starts_with(crate::storage::state_files::PROGRAM.as_bytes()));
    let timeout = if guest_is_init { Duration::from_secs(3) } else { CONNECT_TIMEOUT };
    loop {
        let error = match UnixStream::connect(SOCKET) {
            Ok(socket) => return Ok(socket),
            Err(error) => error,
        };
        let is_early = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused);
        if !is_early || started.elapsed() >= timeout {
            return Err(io::Error::new(error.kind(), format!("{SOCKET}: {error}")));
        }
        let pause = started.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}
