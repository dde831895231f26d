//! This machine as the domain's host ports, which [`LocalHost`] implements: its clock, its files, and the state directory.

#[cfg(feature = "serve")]
mod collections;
mod documents;
mod files;
mod ledger;
mod locks;
mod logs;
mod machine;
mod paths;
mod state_dir;
mod tasks;
mod trace;
mod transfers;
mod usage;

pub use files::{PipeWait, path_error, read_traced};
#[cfg(all(feature = "native", target_os = "linux"))]
pub use machine::GUEST;
pub use state_dir::{LocalHost, default_state_dir, uid};
pub use trace::trace_path;
