//! Shells, and the state that carries over from one to the next.
//!
//! Each command gets a fresh shell. It reads a program from one descriptor that restores the
//! session and holds the script, and it dumps its state to another, before the script and after.
//! The difference between the two dumps is all that the command commits.

mod dump;
mod first_login;
mod launch;
mod logins;
mod plain;
mod pool;
mod primer;
mod profile;
mod program;
mod sessions;
mod starts;

pub use dump::{Report, State, Trouble};
pub use first_login::{FirstLogin, for_another_sandbox};
pub use launch::Launch;
pub use logins::Logins;
pub use pool::{FEED_FD, Flavour, Shell, Shells};
pub use sessions::Sessions;
pub use starts::Starts;
