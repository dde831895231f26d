//! What is mounted in a sandbox, and which of the host's paths are safe to use. Start at [`layout`].

pub mod binds;
pub mod directories;
pub mod engine_paths;
pub mod host_facts;
pub mod host_paths;
pub mod host_tools;
pub mod layout;
pub mod mount;
pub mod mountinfo;
pub mod volumes;
pub mod worktrees;
