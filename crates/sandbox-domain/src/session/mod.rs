//! What a command starts from, and what is kept of it.

pub mod history;
pub mod login;
pub mod preparation;
pub mod shared_login;
