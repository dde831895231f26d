//! A number that marks all of one command's processes, also those that outlive it.
//!
//! It is their limit on file locks. Linux has not enforced that limit since 2.4, and it is handed down
//! through fork, exec, setsid and setuid alike. gVisor lets nobody set it, so there the limit on
//! resident memory, which is not enforced either, has the number.

use std::fs;

use rustix::process::{Gid, Pid, Resource, Rlimit, Uid, setrlimit};

use crate::users::impersonate::{IdKind, impersonate};

/// The first mark, far above any limit that a program would set.
const FIRST: u64 = 1 << 40;

#[derive(Clone, Copy, PartialEq)]
pub struct Mark(u64);

impl Mark {
    pub fn number(number: u64) -> Self {
        Self(FIRST + number)
    }

    /// Marks the calling process. Where that is refused, its tree can still be found while it lives.
    pub fn apply(self) {
        let limit = Rlimit { current: Some(self.0), maximum: Some(self.0) };
        let _ = setrlimit(Resource::Locks, limit).or_else(|_| setrlimit(Resource::Rss, limit));
    }

    pub fn of(pid: Pid) -> Option<Self> {
        let Ok(limits) = fs::read_to_string(format!("/proc/{pid}/limits")) else {
            return memory_limit(pid).or_else(|| memory_limit_of_other_user(pid)).map(Self);
        };
        let line = limits.lines().find_map(|line| line.strip_prefix("Max file locks"))?;
        line.split_whitespace().nth(1)?.parse().ok().map(Self)
    }
}

fn memory_limit(pid: Pid) -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: nothing is set, and `limit` is a valid place for the answer.
    let status =
        unsafe { libc::prlimit(pid.as_raw_pid(), libc::RLIMIT_RSS, std::ptr::null(), &mut limit) };
    (status == 0).then_some(limit.rlim_max)
}

/// Asks as the process's owner, since only a process with the same real ids may ask for another's limits.
fn memory_limit_of_other_user(pid: Pid) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let id = |key| {
        let ids = status.lines().rev().find_map(|line| line.strip_prefix(key))?;
        ids.split_whitespace().next()?.parse().ok().filter(|id| *id != u32::MAX)
    };
    let _guard =
        impersonate(IdKind::Real, Uid::from_raw(id("Uid:")?), Gid::from_raw(id("Gid:")?)).ok()?;
    memory_limit(pid)
}
