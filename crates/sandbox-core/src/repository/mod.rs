//! Mounted repositories: checking that the mounts protect them, and carrying git's state to and from the sandbox's own git directory.

pub mod carry;
pub mod protection;
pub mod watch;
