//! Snapshots: what one holds, what a task has stored, and what may start from one. Start at [`catalogue`].

pub mod catalogue;
pub mod contents;
pub mod origin;
pub mod overlay;
pub mod restore;
pub mod root;
