//! All that is known of a task once its lock is held.

use std::sync::Arc;

use sandbox_domain::ports::Engine;
use sandbox_domain::state::record::{ManagedSandbox, Record};
use sandbox_domain::state::task_state::TaskState;

use super::lock::TaskLock;

/// A task's lock, and the task as it was when that was taken.
pub struct LockedTask {
    pub engine: Arc<dyn Engine>,
    /// The authoritative record: the engine's if that keeps records, or else this host's.
    pub record: Option<Record>,
    /// This host's record, which is the same unless the engine keeps records.
    pub local_record: Option<Record>,
    pub state: TaskState,
    /// Its long-lived sandbox, and a successor on trial. Private ones may be among them.
    pub found: Vec<ManagedSandbox>,
    pub lock: TaskLock,
}

impl LockedTask {
    /// Whether the records and the state all tell of one boot of this sandbox.
    pub fn is_recorded(&self, sandbox: &ManagedSandbox) -> bool {
        let boot = self.state.seen.as_ref().map(|seen| &seen.boot);
        let is_current = |record: &Record| {
            record.metadata == sandbox.metadata && boot.is_some() && record.boot.as_ref() == boot
        };
        [&self.record, &self.local_record]
            .iter()
            .all(|record| record.as_ref().is_some_and(is_current))
    }
}
