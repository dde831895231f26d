//! Giving a sandbox a copy of the user's directory, and bringing its changes back.

pub mod change;
pub mod changes;
pub mod provide;
