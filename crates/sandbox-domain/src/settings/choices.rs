//! Creation settings together with where they came from, which decides what a later call inherits.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::defaults::KEPT_BY_A_TASK;
use super::table::Given;

/// The creation settings of one call or one sandbox: what was [`Given`], and where each value came from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    pub given: Given,
    /// The settings file that was read, or would have been had it existed.
    pub file: Option<PathBuf>,
    /// The keys whose values came from that file.
    pub from_file: BTreeSet<String>,
    /// The keys that a file's format or an adapter implied, and the user never wrote.
    pub implied: BTreeSet<String>,
}

impl Choices {
    /// Whether the user wrote this setting, and it was not only implied.
    pub fn is_explicit(&self, key: &str) -> bool {
        self.given.has(key) && !self.implied.contains(key)
    }

    /// These choices without the implied values that must not override what a task has.
    pub fn deferring_to_a_task(&self) -> Self {
        let defers = |key: &str| KEPT_BY_A_TASK.contains(&key) && self.implied.contains(key);
        let mut choices = self.clone();
        choices.given = self.given.only(|setting| !defers(setting.key));
        choices.implied.retain(|key| !defers(key));
        choices
    }
}

impl From<Given> for Choices {
    fn from(given: Given) -> Self {
        Self { given, ..Self::default() }
    }
}
