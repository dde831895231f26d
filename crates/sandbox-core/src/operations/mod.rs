//! What is done in a sandbox that is open.

pub mod change;
pub mod changes;
pub mod command;
pub mod conversation;
pub mod copies;
pub mod exchange;
pub mod files;
pub mod forward;
pub mod history;
pub mod jobs;
pub mod listeners;
pub mod mailbox;
pub mod output;
pub mod process;
pub mod sandbox;
