//! A task's network rules: storing them, changing them, and keeping its gate up to date.
//!
//! Rules are stored apart from the sandbox's labels. So they can change without a new sandbox, and no snapshot holds
//! them.
//!
//! Each call sends the gate the rules and its own secrets, over a socket that only its user can open. The rules carry a
//! revision, so that a slow caller cannot bring older ones back.

mod approvals;
mod check;
pub mod gate;
pub mod handle;
pub mod rule_store;
pub mod rules;
pub mod secrets;
