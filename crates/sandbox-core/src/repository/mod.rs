//! Mounted repositories: checking that the mounts protect them, and carrying git's state to and from the sandbox's own git directory.
//!
//! The guest sends a fingerprint of its git directory with each command's result. So git is not run after a command
//! that changes nothing there.
//!
//! An engine fixes mounts at creation. So a sandbox that needs other mounts is replaced from a snapshot of itself.
//!
//! A private sandbox's git directory is on disk too, since it may hold the only copy of stashed work. Its caller holds
//! a lock on it. Whoever finds that lock free starts a helper sandbox to carry the state to the host, and then deletes
//! the directory. That may be the next call in that repository, the reaper, or the watchdog. The watchdog is a process
//! that the CLI and Python start, and that waits for them to end.

pub mod carry;
pub mod protection;
pub mod watch;
