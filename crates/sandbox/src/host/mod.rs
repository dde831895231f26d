//! This machine: its clock, its files, and the state directory.

mod files;
mod history;
mod ledger;
mod measuring;
mod state_dir;
mod walk;

pub use files::{Patience, read_traced};
#[cfg(all(feature = "native", target_os = "linux"))]
pub use state_dir::GUEST;
pub use state_dir::{LocalHost, uid};
pub use walk::walk;
