//! Reading a file of the host's that may be a pipe, and may lie where a sandbox can write.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandbox_protocol::disk;

/// How long a pipe may go without a writer.
const FOR_A_WRITER: Duration = Duration::from_secs(5);

/// How long a pipe's writer may take.
#[derive(Clone, Copy)]
pub enum Patience {
    /// Enough for a person to unlock a password manager.
    OneMinute,
    Endless,
}

/// Up to `most` bytes of the file at `real`, which had no link in it when it was traced.
pub fn read_traced(real: &Path, most: u64, patience: Patience) -> io::Result<Vec<u8>> {
    let (mut file, started) =
        (File::from(disk::open_without_links(real)?).take(most), Instant::now());
    let mut bytes = Vec::new();
    // A pipe that has never had a writer reads as empty, but does not poll as ready.
    let mut is_ready = wait(file.get_ref(), FOR_A_WRITER)?;
    loop {
        match file.read_to_end(&mut bytes) {
            Ok(_) if is_ready => return Ok(bytes),
            Ok(_) => {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "it is a pipe, and nothing has written to it in 5 s",
                ));
            }
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            Err(_)
                if matches!(patience, Patience::OneMinute) && started.elapsed().as_secs() >= 60 =>
            {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "it is a pipe, and its writer has not finished in a minute",
                ));
            }
            Err(_) => drop(wait(file.get_ref(), Duration::from_secs(1))?),
        }
        is_ready = true;
    }
}

fn wait(file: &File, time: Duration) -> io::Result<bool> {
    let time = Timespec { tv_sec: time.as_secs() as _, tv_nsec: 0 };
    Ok(rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&time)))?
        > 0)
}
