//! The directories that have a meaning, in a sandbox and in the state directory.

use std::path::{Path, PathBuf};

pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/root";
pub const TMP: &str = "/tmp";
pub const SHARED_MEMORY: &str = "/dev/shm";
/// Holds the guest and its state.
pub const GUEST_DIR: &str = "/.sandbox";
/// In the state directory.
pub const GATES: &str = "gates";
/// Each durable directory's name and target.
pub const DURABLE: [(&str, &str); 2] = [("home", HOME), ("workspace", WORKSPACE)];

/// Where a box has the durable directory for `target` while the image's own is copied to it.
pub fn filled_at(target: &str) -> String {
    format!("{GUEST_DIR}{target}")
}

/// Holds the gate's socket, log and key for the task whose long-lived sandbox is named `task`.
pub fn gate_dir(state_dir: &Path, task: &str) -> PathBuf {
    state_dir.join(GATES).join(task)
}

/// Holds the durable directories of the task whose long-lived sandbox is named `task`.
pub fn task_dir(state_dir: &Path, task: &str) -> PathBuf {
    state_dir.join("tasks").join(task)
}
