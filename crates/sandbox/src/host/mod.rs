//! This machine: its clock, its files, and the state directory.

mod documents;
mod files;
mod ledger;
mod locks;
mod logs;
mod machine;
mod measuring;
mod paths;
mod state_dir;
mod tasks;
mod transfers;
mod walk;

pub use files::{Patience, read_traced};
#[cfg(all(feature = "native", target_os = "linux"))]
pub use machine::GUEST;
pub use state_dir::{LocalHost, uid};
pub use walk::walk;
