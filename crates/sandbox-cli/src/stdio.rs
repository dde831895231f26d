//! The process's own descriptors, as raw bytes.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use sandbox::{Control, Error, ErrorKind};
use tokio::task::spawn_blocking;

use crate::exit_code::READER_GONE;

/// Repeats `call` until it does not block. Whoever started us may have left the descriptor non-blocking.
fn when_ready(
    fd: BorrowedFd<'_>,
    readiness: PollFlags,
    mut call: impl FnMut() -> Result<usize, Errno>,
) -> io::Result<usize> {
    loop {
        match call() {
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&fd, readiness)], None)),
            Err(Errno::INTR) => {}
            result => return Ok(result?),
        }
    }
}

pub fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[when_ready(fd, PollFlags::OUT, || rustix::io::write(fd, bytes))?..];
    }
    Ok(())
}

/// The first failure of [`print()`].
static WRITE_ERROR: Mutex<Option<io::Error>> = Mutex::new(None);

/// Writes a result. A reader that has gone away is no failure, but a full disk is: see [`check_printed`].
pub fn print(fd: BorrowedFd<'_>, bytes: &[u8]) {
    if let Err(error) = write_all(fd, bytes)
        && error.kind() != io::ErrorKind::BrokenPipe
        && let Ok(mut first) = WRITE_ERROR.lock()
    {
        first.get_or_insert(error);
    }
}

/// Whether stdout is a pipe whose reader has gone.
pub fn has_no_reader() -> bool {
    let mut stdout = [PollFd::from_borrowed_fd(rustix::stdio::stdout(), PollFlags::empty())];
    poll(&mut stdout, Some(&Timespec::default())) == Ok(1)
}

/// Fails if [`print()`] could not write a result.
pub fn check_printed() -> sandbox::Result<()> {
    let Some(cause) = WRITE_ERROR.lock().ok().and_then(|mut first| first.take()) else {
        return Ok(());
    };
    Err(write_error("the result", cause, "all else was done; give the output a place with space"))
}

/// The error for output that could not be written. The hint stays, whatever the cause.
pub fn write_error(what: &str, cause: io::Error, hint: &str) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write {what}: {cause}"), "")
        .caused_by(cause)
        .with_hint(hint)
}

/// Writes on another thread, so that a stalled reader does not hold up signals or the link's heartbeat.
pub async fn write(fd: BorrowedFd<'static>, bytes: Vec<u8>) -> io::Result<()> {
    spawn_blocking(move || write_all(fd, &bytes)).await?
}

/// Reads what stdin has. `None` at its end.
pub async fn read_stdin() -> Option<Vec<u8>> {
    let read = || {
        let (stdin, mut buffer) = (rustix::stdio::stdin(), Vec::with_capacity(256 << 10));
        let fill = || rustix::io::read(stdin, rustix::buffer::spare_capacity(&mut buffer));
        when_ready(stdin, PollFlags::IN, fill).is_ok_and(|length| length > 0).then_some(buffer)
    };
    spawn_blocking(read).await.ok()?
}

/// Passes stdin on until it ends, or the command does.
pub async fn forward_stdin(control: Control) {
    while let Some(bytes) = read_stdin().await {
        if control.write(&bytes).await.is_err() {
            return;
        }
    }
    control.close_stdin().await;
}

/// Leaves the caller's session, and closes every descriptor that it passed down. A pipe kept open
/// here would keep the caller's own parent waiting.
pub fn detach_from_caller() {
    // It fails only for the leader of a process group, which a spawned child is not.
    let _ = rustix::process::setsid();
    let listed = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for fd in open.into_iter().filter(|fd| *fd > 2) {
        // SAFETY: this runs first in `main`, when nothing in the process owns a descriptor above 2.
        unsafe { libc::close(fd) };
    }
}

/// Turns an error into [`READER_GONE`] if stdout has no reader, since `… | head` is no failure.
pub fn quietly_without_reader(result: sandbox::Result<u8>) -> sandbox::Result<u8> {
    result.or_else(|error| if has_no_reader() { Ok(READER_GONE) } else { Err(error) })
}
