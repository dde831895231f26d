//! The users that commands run as.

pub mod setup;
