//! Moving bytes between descriptors and channels without ever blocking the guest.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::Mode;
use rustix::pipe::{PipeFlags, pipe_with};
use sandbox_protocol::{Input, MAX_PAYLOAD, Packet, Receiver};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

use crate::best_effort::best_effort;

/// The guest's end of a pipe or terminal.
pub struct Stream(AsyncFd<OwnedFd>);

impl Stream {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` that owns it.
        Ok(Self(unsafe { AsyncFd::register(fd) }?))
    }

    /// A pipe for a child to write to, and the child's end.
    pub fn from_child() -> io::Result<(Self, OwnedFd)> {
        let (read, write) = pipe()?;
        Ok((Self::new(read)?, write))
    }

    /// A pipe for a child to read from, and the child's end.
    pub fn to_child() -> io::Result<(Self, OwnedFd)> {
        let (read, write) = pipe()?;
        Ok((Self::new(write)?, read))
    }

    pub fn duplicate(&self) -> io::Result<Self> {
        Self::new(self.0.get_ref().try_clone()?)
    }

    pub fn fd(&self) -> impl AsFd {
        self.0.get_ref()
    }

    /// What is there to read. Empty at the end, and after any error: a terminal ends with one.
    pub async fn read(&self) -> Vec<u8> {
        self.0.async_io(Interest::READABLE, |_| self.read_now()).await.unwrap_or_default()
    }

    /// Waits until `read`, which reads this stream in its own way, would not block.
    pub async fn readable(&self, read: impl Fn() -> io::Result<()>) -> io::Result<()> {
        self.0.async_io(Interest::READABLE, |_| read()).await
    }

    fn read_now(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(MAX_PAYLOAD);
        rustix::io::read(self.fd(), rustix::buffer::spare_capacity(&mut bytes))?;
        Ok(bytes)
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = |fd: &OwnedFd| Ok(rustix::io::write(fd, bytes)?);
            let written = match write(self.0.get_ref()) {
                Ok(written) => written,
                Err(_) => self.0.async_io(Interest::WRITABLE, write).await?,
            };
            bytes = &bytes[written..];
        }
        Ok(())
    }

    /// Hands all output to `deliver` until the pipe closes, or until `cut_off` is set.
    ///
    /// Background processes may hold the pipe for ever. What they write later is read and dropped,
    /// since closing it would kill them with SIGPIPE.
    pub async fn pump(
        self,
        mut cut_off: watch::Receiver<bool>,
        mut deliver: impl AsyncFnMut(&[u8]),
    ) {
        let mut enlarged = false;
        loop {
            let bytes = tokio::select! {
                biased;
                _ = cut_off.wait_for(|cut_off| *cut_off) => break,
                bytes = self.read() => bytes,
            };
            if bytes.is_empty() {
                return;
            }
            deliver(&bytes).await;
            // A heavy writer gets a larger pipe, so that it and the guest switch less often.
            if bytes.len() == MAX_PAYLOAD && !std::mem::replace(&mut enlarged, true) {
                best_effort(rustix::pipe::fcntl_setpipe_size(self.fd(), 8 * MAX_PAYLOAD));
            }
        }
        // No more than the pipe holds, or a busy background writer would keep the command open.
        let mut left = rustix::pipe::fcntl_getpipe_size(self.fd()).unwrap_or(MAX_PAYLOAD);
        while left > 0
            && let Ok(bytes) = self.read_now()
        {
            if bytes.is_empty() {
                return;
            }
            left = left.saturating_sub(bytes.len());
            deliver(&bytes).await;
        }
        tokio::task::spawn_local(async move { while !self.read().await.is_empty() {} });
    }
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (read, write) = pipe_with(PipeFlags::CLOEXEC)?;
    // A command of any user must be able to reopen it, as `>/dev/stderr` does.
    let _ = rustix::fs::fchmod(&read, Mode::from_raw_mode(0o666));
    Ok((read, write))
}

/// Hands the host's data to `deliver`. True if the host said that this was all of it.
pub async fn read_input(
    receiver: &mut Receiver,
    mut deliver: impl AsyncFnMut(&[u8]) -> io::Result<()>,
) -> bool {
    loop {
        match receiver.next().await {
            Ok(Packet::Data(bytes)) if deliver(&bytes).await.is_err() => return false,
            Ok(packet) if packet.message() == Ok(Input::End) => return true,
            Ok(_) => {}
            Err(_) => return false,
        }
    }
}
