//! The record of a served sandbox: whose it is, and until when.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Document;
use super::egress::Egress;
use super::launch::{Launch, check_size};
use crate::{Error, ErrorKind, Result};

/// The seconds that a sandbox gets if its client names none.
pub const DEFAULT_TIMEOUT: u64 = 300;
/// The milliseconds for which no other server gives up on a sandbox that is starting, and whose image may still be pulled.
pub const START_ALLOWANCE: u64 = 30 * 60 * 1000;
const MAX_TIMEOUT: u64 = 24 * 60 * 60;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// It is also the name of its task.
    pub id: String,
    pub owner: String,
    pub template_id: String,
    pub template_name: String,
    pub launch: Launch,
    pub metadata: BTreeMap<String, String>,
    pub egress: Egress,
    /// Whether its ports are open to callers with no token.
    pub is_public: bool,
    pub started: u64,
    pub deadline: u64,
    /// When the server's `max_lifetime` ends it, whatever its deadline.
    pub limit: Option<u64>,
    /// How it is paused at its deadline. With `None` it is removed.
    pub auto_pause: Option<PauseMode>,
    /// Whether a request to it resumes it.
    pub auto_resume: bool,
    /// When and how its client paused it.
    pub paused: Option<(u64, PauseMode)>,
    /// The seconds for which it is kept once it is paused.
    pub retention: Option<u64>,
    /// What it has lost, until its client has been told.
    pub loss: Option<String>,
    /// Whether its removal has begun.
    pub is_killed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PauseMode {
    KeepProcesses,
    /// Its processes are gone when it is resumed.
    FilesOnly,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    Paused {
        since: u64,
        mode: PauseMode,
    },
    /// It is to be removed, and no client sees it any more.
    Over,
}

impl Document for Lease {
    const KIND: &str = "sandboxes";
}

impl Lease {
    pub fn phase(&self, now: u64) -> Phase {
        if self.is_killed || self.limit.is_some_and(|limit| now >= limit) {
            return Phase::Over;
        }
        match self.paused.or(self.auto_pause.map(|mode| (self.deadline, mode))) {
            _ if self.paused.is_none() && now < self.deadline => Phase::Running,
            Some((since, mode)) if self.kept_until(since).is_none_or(|end| now < end) => {
                Phase::Paused { since, mode }
            }
            _ => Phase::Over,
        }
    }

    /// When it is removed, if it was paused at `since`.
    pub fn kept_until(&self, since: u64) -> Option<u64> {
        self.retention.map(|seconds| since.saturating_add(seconds.saturating_mul(1000)))
    }

    /// Makes it run until `seconds` from now.
    pub fn run_for(&mut self, seconds: u64, now: u64) -> Result<()> {
        if seconds > MAX_TIMEOUT {
            let message = format!("a timeout of {seconds} s is over the limit of {MAX_TIMEOUT} s");
            return Err(Error::invalid(message, "give a shorter one, and renew it in time"));
        }
        (self.deadline, self.paused) = (now + seconds * 1000, None);
        Ok(())
    }

    /// As [`run_for`](Self::run_for), but a sandbox that runs keeps a later deadline.
    pub fn run_for_at_least(&mut self, seconds: u64, now: u64) -> Result<()> {
        let before = if self.phase(now) == Phase::Running { self.deadline } else { 0 };
        self.run_for(seconds, now)?;
        self.deadline = self.deadline.max(before);
        Ok(())
    }

    pub fn set_metadata(&mut self, metadata: BTreeMap<String, String>) -> Result<()> {
        check_size("the metadata", &metadata).map(|()| self.metadata = metadata)
    }

    /// The variables of each of its commands, from the weakest.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = [
            ("E2B_SANDBOX", "true"),
            ("E2B_SANDBOX_ID", &self.id),
            ("E2B_TEMPLATE_ID", &self.template_id),
        ];
        own.into_iter().chain(self.launch.env.iter().map(|(name, value)| (&**name, &**value)))
    }
}

/// The error for a sandbox that is gone, never was, or is another's. E2B's clients look for its words "was not found".
pub fn not_found(id: &str) -> Error {
    let message = format!("the sandbox {} was not found", crate::network::hostnames::excerpt(id));
    Error::new(ErrorKind::NotFound, message, "it may have reached its timeout")
}

/// The seconds that a new sandbox gets.
pub fn first_timeout(asked: Option<u64>) -> Result<u64> {
    match asked {
        Some(0) => Err(Error::invalid(
            "a new sandbox's timeout is at least 1 s",
            "renew it for as long as you need it",
        )),
        asked => Ok(asked.unwrap_or(DEFAULT_TIMEOUT)),
    }
}

/// What a client is told of a sandbox that had stopped.
pub fn loss(id: &str, has_its_files: bool) -> String {
    let files = if has_its_files { "are kept" } else { "may be lost too" };
    format!("the sandbox {id} was restarted, and its processes were lost. Its files {files}")
}

/// Refuses one more sandbox where `count` exist. Harbor waits for a free one if it finds the words "maximum number of concurrent".
pub fn check_room(count: usize, max: usize) -> Result<()> {
    let message = || format!("the server has its maximum number of concurrent sandboxes ({max})");
    let hint = "kill one, or start the server with a higher --max-sandboxes";
    if count < max { Ok(()) } else { Err(super::over_limit(message(), hint)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn until(deadline: u64) -> Lease {
        Lease { deadline, ..Lease::default() }
    }

    #[test]
    fn at_its_deadline_a_sandbox_ends_or_is_paused_until_its_retention_is_over() {
        assert_eq!([999, 1000].map(|now| until(1000).phase(now)), [Phase::Running, Phase::Over]);
        let mode = PauseMode::KeepProcesses;
        let lease = Lease { auto_pause: Some(mode), retention: Some(2), ..until(1000) };
        let paused = Phase::Paused { since: 1000, mode };
        let phases = [999, 1000, 2999, 3000].map(|now| lease.phase(now));
        assert_eq!(phases, [Phase::Running, paused, paused, Phase::Over]);
    }

    #[test]
    fn a_paused_sandbox_outlasts_its_deadline_but_not_the_servers_limit() {
        let mode = PauseMode::KeepProcesses;
        let lease = Lease { paused: Some((5, mode)), limit: Some(9000), ..until(1000) };
        assert_eq!(lease.phase(8999), Phase::Paused { since: 5, mode });
        assert_eq!(lease.phase(9000), Phase::Over);
    }

    #[test]
    fn connecting_never_shortens_a_running_sandboxs_time() {
        let mut lease = until(60_000);
        lease.run_for_at_least(10, 0).unwrap();
        assert_eq!(lease.deadline, 60_000);
        lease.run_for(10, 0).unwrap();
        assert_eq!(lease.deadline, 10_000);
        assert!(lease.run_for(u64::MAX, 0).is_err());
    }
}
