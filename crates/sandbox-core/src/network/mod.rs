//! The public handle to a task's rules for the network.

mod handle;
mod log_files;
mod rules;

pub use handle::Network;
pub use rules::{Allowlist, Decision, Rules};
