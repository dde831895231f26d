//! Finding, making, starting, replacing and removing a task's sandbox.

pub mod attach;
pub mod copying;
pub mod deadline;
pub mod errands;
pub mod finding;
pub mod gatekeeping;
pub mod info;
pub mod inventory;
pub mod keeping;
pub mod locking;
pub mod making;
pub mod mounting;
pub mod news;
pub mod opening;
pub mod paths;
pub mod planning;
pub mod recording;
pub mod recovering;
pub mod removing;
pub mod replacing;
pub mod restoring;
mod seeding;
pub mod shelf;
pub mod shortcut;
pub mod starting;
mod tidying;
