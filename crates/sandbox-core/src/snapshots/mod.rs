//! Saving a task, rolling it back, and forking it.

mod forking;
mod handle;
mod results;
mod root;
mod saving;

pub use handle::Snapshots;
pub use results::{Fork, Snapshot};
