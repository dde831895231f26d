//! When a sandbox is created, woken, replaced, removed or reaped, and what is lost each time.

pub mod drift;
pub mod losses;
pub mod open;
pub mod reap;
pub mod remove;
