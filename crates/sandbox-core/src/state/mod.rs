//! What is stored about a task, its lock, and the notices that are pending for it.

pub mod claim;
pub mod lock;
pub mod locked_task;
pub mod notices;
pub mod records;
