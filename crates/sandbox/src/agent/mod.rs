//! Starting a whole coding agent in the task of the caller's directory. Start at [`Launch`].
//!
//! It only puts together what also works alone: a copy, secrets, rules, `host_tools`, and a job with a screen.

mod binding;
mod files;
mod launch;
mod run;

pub use launch::{AgentChoice, Launch};
pub use run::{Run, Summary};
