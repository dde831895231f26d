//! Shells, and the state that carries over from one to the next.
//!
//! Each command gets a fresh shell. It reads a program from one descriptor that restores the
//! session and holds the script, and it dumps its state to another, before the script and after.
//! The difference between the two dumps is all that the command commits.
//!
//! The dump goes to descriptor 118, from an `EXIT` trap and at the script's end. So a script that sets its own `EXIT`
//! trap and then fails under `set -e` saves nothing. A script's `DEBUG` trap runs once more, for the dump, and its
//! `ERR` trap runs twice if its last command fails. A function named `builtin` and the variable `FUNCNEST` would break
//! the dump, so they last for one command.

pub mod dump;
pub mod environment;
pub mod forwarded;
pub mod launch;
pub mod logins;
pub mod plain;
pub mod pool;
pub mod preload;
pub mod program;
pub mod sessions;
pub mod start_cache;
