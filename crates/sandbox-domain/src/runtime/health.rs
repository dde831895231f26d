//! A health check, as an image's configuration or a Compose file gives one.
//!
//! A check is tried sooner and more often than its `interval`, and gets as long as Docker would give it.

use serde::{Deserialize, Serialize};

const SECOND: u64 = 1_000_000_000;

/// It has the form of an image's configuration: times are in nanoseconds, and 0 stands for the default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct HealthCheck {
    /// `NONE`, or `CMD` and a program's words, or `CMD-SHELL` and a script.
    pub test: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub interval: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub timeout: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub start_period: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub start_interval: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub retries: u64,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

fn or(given: u64, default: u64) -> u64 {
    if given == 0 { default } else { given }
}

impl HealthCheck {
    /// This check, with what it leaves out from `other`.
    pub fn over(self, other: Self) -> Self {
        Self {
            test: if self.test.is_empty() { other.test } else { self.test },
            interval: or(self.interval, other.interval),
            timeout: or(self.timeout, other.timeout),
            start_period: or(self.start_period, other.start_period),
            start_interval: or(self.start_interval, other.start_interval),
            retries: or(self.retries, other.retries),
        }
    }

    /// The program to run. There is none if the check is turned off.
    pub fn words(&self) -> Vec<String> {
        match self.test.split_first() {
            Some((kind, words)) if kind == "CMD" => words.into(),
            Some((kind, script)) if kind == "CMD-SHELL" => {
                vec!["/bin/sh".into(), "-c".into(), script.join(" ")]
            }
            _ => Vec::new(),
        }
    }

    pub fn timeout_ms(&self) -> u64 {
        or(self.timeout, 30 * SECOND) / 1_000_000
    }

    /// When Docker would first try, but no later than the 5 s that most checks name.
    pub fn first_try_ms(&self) -> u64 {
        or(self.interval, 30 * SECOND).min(5 * SECOND) / 1_000_000
    }

    /// When Docker would call the service unhealthy. Each of its tries also takes a moment to start.
    pub fn deadline_ms(&self) -> u64 {
        let each = or(self.interval, 30 * SECOND).saturating_add(SECOND / 4);
        each.saturating_mul(or(self.retries, 3)).saturating_add(self.start_period) / 1_000_000
    }
}
