//! Giving a sandbox a copy of the user's directory, and carrying changes between the two.

pub mod changes;
mod open_copy;
pub mod provide;
pub mod reach;
mod since_snapshot;
