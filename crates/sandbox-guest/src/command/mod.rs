//! Running a command or a terminal, and the login that it starts from.

pub mod exec;
pub mod first_login;
pub mod late_output;
pub mod profile;
pub mod terminal;
