//! Well-known directories, in a sandbox and in the state directory.

use std::path::{Path, PathBuf};

pub const WORKSPACE: &str = "/workspace";
pub const HOME: &str = "/root";
pub const TMP: &str = "/tmp";
pub const SHARED_MEMORY: &str = "/dev/shm";
/// Holds the guest and its state.
pub const GUEST_DIR: &str = "/.sandbox";
/// The directory in the state directory that holds each task's gate.
pub const GATES: &str = "gates";
/// The durable directories, which outlive a persistent task's sandbox: each one's name and target.
pub const DURABLE: [(&str, &str); 2] = [("home", HOME), ("workspace", WORKSPACE)];

/// Where a helper container mounts the durable directory for `target`, while the image's files are copied to it.
pub fn seed_target(target: &str) -> String {
    format!("{GUEST_DIR}{target}")
}

/// The directory with a task's gate socket, log and key. `task` is the name of its long-lived sandbox.
pub fn gate_dir(state_dir: &Path, task: &str) -> PathBuf {
    state_dir.join(GATES).join(task)
}

/// The directory with a task's durable directories. `task` is the name of its long-lived sandbox.
pub fn task_dir(state_dir: &Path, task: &str) -> PathBuf {
    state_dir.join("tasks").join(task)
}

/// In the state directory: a file for each named lock, while it is held.
pub const LOCKS: &str = "locks";
/// In the state directory: the git directories of private sandboxes, and a document for each such sandbox.
pub const PRIVATE: &str = "private";

/// The directory with the git directories of the private sandbox called `name`.
pub fn private_dir(state_dir: &Path, name: &str) -> PathBuf {
    state_dir.join(PRIVATE).join(name)
}
