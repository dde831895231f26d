//! Snapshots: what one holds, what a task has stored, and what may start from one.

pub mod catalogue;
pub mod contents;
pub mod origin;
pub mod restore;
pub mod root;
