//! Finding, making, starting, replacing and removing a task's sandbox.

pub mod attach;
pub mod deadline;
pub mod finding;
pub mod info;
pub mod inventory;
pub mod locking;
pub mod making;
pub mod mounting;
pub mod news;
pub mod opening;
pub mod paths;
pub mod planning;
pub mod recording;
pub mod removing;
pub mod replacing;
mod seeding;
pub mod shortcut;
pub mod starting;
