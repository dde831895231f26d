//! The image's own program, as a host describes it to the guest that runs it.

use serde::{Deserialize, Serialize};

use crate::Variables;

/// An entrypoint with its command. It runs as a job, with the default user, in the directory where sessions start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MainProcess {
    /// With no words there is nothing to start, though there may be something to check.
    pub words: Vec<String>,
    pub env: Variables,
    /// How often it is started again after a failure.
    pub restarts: u32,
    /// Whether it is also started again after it has ended well.
    pub restarts_after_success: bool,
    pub health: Option<HealthCheck>,
}

/// A command that succeeds once the program is ready.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HealthCheck {
    pub words: Vec<String>,
    /// The limit on one try.
    pub timeout_ms: u64,
    /// How long Docker would wait before its first try.
    pub first_try_ms: u64,
    /// After this long with no success, the program is unhealthy.
    pub deadline_ms: u64,
}

/// How far the program has come.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Milestone {
    /// It has done what it does at once, and waits.
    Started,
    /// Its health check, if it has one, has passed.
    Healthy,
    /// It has ended with status 0.
    Completed,
}
