//! Deciding how long to wait for a lock. It does no I/O, so that asynchronous code can use it too.
//!
//! A holder that works may take minutes, and one that was suspended with Ctrl-Z never ends. So a wait has
//! a long timeout, and on Linux a short one for as long as the holder is suspended.

use std::time::Duration;

const SUSPENDED_TIMEOUT: Duration = Duration::from_secs(3);
/// How often to look for a suspended holder.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Why a wait ended without the lock.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum GaveUp {
    /// The process with this pid holds it, and is suspended.
    Suspended(u32),
    /// It was held for all of this time.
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

    /// Whether `error` is that of a wait for a lock that was given up.
    pub fn is_cause_of(error: &std::io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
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

    /// Decides whether to try again, having `waited` in vain. `look` gives the [`suspended_holder`](crate::suspended_holder).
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
}
