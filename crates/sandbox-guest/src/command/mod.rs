//! Running a command or a terminal, and the login that it starts from.

pub mod direct;
pub mod exec;
pub mod late_output;
pub mod login;
pub mod login_path;
pub mod preparation;
pub mod profile;
mod programs;
pub mod run;
pub mod shared_login;
pub mod terminal;
mod terminal_type;
