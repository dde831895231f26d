//! Detached commands: programs that outlive the channel that started them, and that any host can join by their pid.
//!
//! Unlike a job, one has no log on disk. Its two streams stay apart, it takes input, and none of its output is dropped while a host reads.

mod output;
pub mod requests;
pub mod table;
