//! Saving a task, rolling it back and forking it, and recovering if one of those is cut off. Start at `handle`.

pub mod fork;
pub mod gc;
pub mod handle;
pub mod recover;
pub mod remount;
pub mod restore;
pub mod results;
pub mod root;
pub mod save;
pub mod store;
mod unpack;
