//! File operations. Each runs in a helper process, which has the given user's rights and may block.

pub mod attributes;
mod describe;
pub mod helper;
pub mod holes;
pub mod operations;
pub mod requests;
pub mod watch;
