//! This machine: its clock, its files, and the state folder.

mod files;
mod history;
mod ledger;
mod measuring;
mod state_folder;
mod walk;

pub use files::{Patience, read_traced};
#[cfg(all(feature = "native", target_os = "linux"))]
pub use state_folder::GUEST;
pub use state_folder::{LocalHost, uid};
pub use walk::walk;
