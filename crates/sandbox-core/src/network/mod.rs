//! A task's network rules: storing them, changing them, and keeping its gate up to date.

mod approvals;
mod check;
pub mod gate;
pub mod handle;
pub mod rule_store;
pub mod rules;
pub mod secrets;
