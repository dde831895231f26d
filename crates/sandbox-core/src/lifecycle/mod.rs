//! Finding, creating, starting, replacing, removing and reaping a task's sandbox. Start at `open`.

pub mod create;
pub mod find;
pub mod leftovers;
pub mod open;
pub mod plan;
pub mod purge;
pub mod reap;
pub mod remove;
pub mod replace;
pub mod seed;
pub mod start;
