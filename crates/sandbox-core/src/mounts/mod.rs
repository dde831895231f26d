//! Checking the host paths that a sandbox mounts.

pub mod binds;
pub mod paths;
pub mod tools;
