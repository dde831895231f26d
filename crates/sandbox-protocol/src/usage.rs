//! What a sandbox's processes use.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    /// Without the cache that the kernel would drop first.
    pub memory_bytes: Option<u64>,
    pub cpu_millis: Option<u64>,
    /// Processes and threads.
    pub pids: Option<u64>,
    /// The used and the whole bytes of the root's file system, which other sandboxes may share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_space: Option<(u64, u64)>,
}

impl Counters {
    /// These, and for what they lack, those of `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            memory_bytes: self.memory_bytes.or(other.memory_bytes),
            cpu_millis: self.cpu_millis.or(other.cpu_millis),
            pids: self.pids.or(other.pids),
            root_space: self.root_space.or(other.root_space),
        }
    }
}
