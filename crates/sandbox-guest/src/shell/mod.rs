//! Shells, and the state that carries over from one to the next.
//!
//! Each command gets a fresh shell. It reads a program from one descriptor that restores the
//! session and holds the script, and it dumps its state to another, before the script and after.
//! The difference between the two dumps is all that the command commits.

pub mod dump;
pub mod environment;
pub mod forwarded;
pub mod launch;
pub mod logins;
pub mod plain;
pub mod pool;
pub mod preload;
pub mod program;
pub mod sessions;
pub mod start_cache;
