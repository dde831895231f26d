//! Waiting for a file lock, but never for ever.
//!
//! A holder that works may take minutes, and one that was suspended with Ctrl-Z never ends. So a wait has
//! a long timeout, and on Linux a short one for as long as the holder is suspended.

use std::fs::{self, File, Metadata, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

const SUSPENDED_TIMEOUT: Duration = Duration::from_secs(3);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Why a wait ended without the lock.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GaveUp {
    /// The process with this pid holds it.
    Suspended(u32),
    TimedOut(Duration),
}

impl std::fmt::Display for GaveUp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Suspended(pid) => write!(f, "process {pid} is suspended, and holds its lock"),
            Self::TimedOut(timeout) => {
                write!(f, "another process has held its lock for {} s", timeout.as_secs())
            }
        }
    }
}

impl std::error::Error for GaveUp {}

impl GaveUp {
    pub const HINT: &str = "resume or end that process, and try again";
}

/// One wait for a lock.
pub struct LockWait {
    timeout: Duration,
    last_look: Duration,
    /// The holder that every look has found suspended, and since when.
    suspended: Option<(u32, Duration)>,
}

impl LockWait {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, last_look: Duration::ZERO, suspended: None }
    }

    /// Whether to try again, having `waited` in vain. `look` gives the [`suspended_holder`].
    pub fn check(
        &mut self,
        waited: Duration,
        look: impl FnOnce() -> Option<u32>,
    ) -> Result<(), GaveUp> {
        if waited >= self.last_look + LOOK_INTERVAL {
            self.last_look = waited;
            let earlier = self.suspended;
            self.suspended =
                look().map(|pid| earlier.filter(|(same, _)| *same == pid).unwrap_or((pid, waited)));
        }
        match self.suspended {
            Some((pid, since)) if self.last_look >= since + SUSPENDED_TIMEOUT => {
                Err(GaveUp::Suspended(pid))
            }
            _ if waited > self.timeout => Err(GaveUp::TimedOut(self.timeout)),
            _ => Ok(()),
        }
    }
}

/// Blocks until `try_lock` has locked the file. Giving up is an error of the kind `TimedOut`.
pub fn lock_within(
    timeout: Duration,
    file: &File,
    try_lock: fn(&File) -> Result<(), TryLockError>,
) -> io::Result<()> {
    let (started, mut wait) = (Instant::now(), LockWait::new(timeout));
    loop {
        match try_lock(file) {
            Err(TryLockError::WouldBlock) => {}
            locked => return Ok(locked?),
        }
        wait.check(started.elapsed(), || suspended_holder(&file.metadata().ok()?))
            .map_err(|why| io::Error::new(io::ErrorKind::TimedOut, why))?;
        let pause = started.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50)));
    }
}

/// A process that has locked this file and is stopped, by a signal or a debugger. Only Linux tells.
pub fn suspended_holder(file: &Metadata) -> Option<u32> {
    let holder = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // The device before the inode is not the one that `stat` gives on Btrfs or an overlay.
        [_, "FLOCK", _, _, pid, place, ..] if place.ends_with(&format!(":{}", file.ino())) => {
            pid.parse().ok()
        }
        _ => None,
    };
    let is_stopped = |pid: &u32| {
        let stat = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let after_name = stat.rsplit(|byte| *byte == b')').next().unwrap_or_default();
        matches!(after_name, [b' ', b'T' | b't', ..])
    };
    fs::read_to_string("/proc/locks").ok()?.lines().filter_map(holder).find(is_stopped)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the second at which the wait ends, and why.
    fn outcome(holder_at: impl Fn(u64) -> Option<u32>) -> (u64, GaveUp) {
        let mut wait = LockWait::new(Duration::from_secs(60));
        let check = |second| {
            let checked = wait.check(Duration::from_secs(second), || holder_at(second));
            Some((second, checked.err()?))
        };
        (1..).find_map(check).unwrap()
    }

    #[test]
    fn only_a_holder_that_stays_suspended_ends_the_wait_early() {
        let timed_out = (61, GaveUp::TimedOut(Duration::from_secs(60)));
        assert_eq!(outcome(|_| None), timed_out);
        assert_eq!(outcome(|second| (second % 3 > 0).then_some(7)), timed_out);
        assert_eq!(outcome(|second| Some(second as u32)), timed_out);
        assert_eq!(outcome(|second| (second >= 10).then_some(7)), (13, GaveUp::Suspended(7)));
    }

    #[test]
    fn a_lock_that_is_held_times_out_and_a_free_one_is_taken() {
        let path = tempfile::NamedTempFile::new().unwrap();
        let [held, wanted] = [(); 2].map(|()| File::open(&path).unwrap());
        held.lock().unwrap();
        let take = || lock_within(Duration::from_millis(20), &wanted, File::try_lock);
        assert_eq!(take().unwrap_err().kind(), io::ErrorKind::TimedOut);
        held.unlock().unwrap();
        take().unwrap();
    }
}
