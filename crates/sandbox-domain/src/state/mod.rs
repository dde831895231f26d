//! What is stored about a task: its identity, its sandbox's labels, its record and its pending notices.

pub mod identity;
pub mod record;
pub mod task_state;
pub mod versioned;
