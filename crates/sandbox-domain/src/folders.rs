//! The folders that have a meaning, in a sandbox and in the state folder.

use std::path::{Path, PathBuf};

pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/root";
pub const SHARED_MEMORY: &str = "/dev/shm";
/// Holds the guest and its state.
pub const GUEST_FOLDER: &str = "/.sandbox";
/// Each durable folder's name and target.
pub const DURABLE: [(&str, &str); 2] = [("home", HOME), ("workspace", WORKSPACE)];

/// Holds the durable folders of the task whose long-lived sandbox is named `task`.
pub fn task_folder(state_dir: &Path, task: &str) -> PathBuf {
    state_dir.join("tasks").join(task)
}
