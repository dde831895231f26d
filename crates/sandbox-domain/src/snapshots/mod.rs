//! Snapshots: what one holds, what a task has stored, and what may start from one.

pub mod catalogue;
pub mod holding;
pub mod origin;
pub mod root;
pub mod starting;
