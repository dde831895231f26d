//! The users that commands run as.

pub mod accounts;
pub mod impersonate;
pub mod setup;
pub mod user;
