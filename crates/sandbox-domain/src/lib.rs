//! The policy of a sandbox, as data and pure functions, and the ports through which it is carried
//! out. Internal to `sandbox`: not a stable API.
//!
//! Nothing here does I/O, reads a clock or the environment, or knows an engine's flags.
//!
//! Start at [`plan::plan`], which turns settings and facts into a new sandbox, and at [`lifecycle::open::next_step`],
//! which decides what to do with one that exists.
//!
//! - [`settings`]: every setting, as it was given and as it is in force.
//! - [`runtime`]: what a runtime can do, and which one is chosen.
//! - [`plan`]: all that a runtime needs to make a sandbox, with its limits, hardening and users.
//! - [`build`]: a Dockerfile, as the steps that make its image.
//! - [`compose`]: a Compose file, as a task's services.
//! - [`mounts`]: what is mounted where, and which host paths are safe.
//! - [`lifecycle`]: when a sandbox is opened, replaced, removed or reaped.
//! - [`state`]: a task's identity, labels, record and pending notices.
//! - [`network`]: which hosts may be reached, and how those rules are stored.
//! - [`snapshot`]: what a snapshot holds, and what may start from one.
//! - [`working_copy`]: what goes into a copy of the user's directory, and how changes to it merge.
//! - [`repository`]: what passes between the user's git repository and a sandbox's own.
//! - [`session`]: the login that a command starts from, and its history.
//! - [`agent`]: which task, key and files a coding agent gets.
//! - [`serve`]: what a server's clients may take, and how long their sandboxes last.
//! - [`diagnostics`]: errors, notices and hints.
//! - [`ports`]: the traits through which the core reaches engines and the host.

pub mod agent;
pub mod build;
pub mod compose;
pub mod diagnostics;
pub mod lifecycle;
pub mod mounts;
pub mod network;
pub mod plan;
pub mod ports;
pub mod repository;
pub mod runtime;
pub mod serve;
pub mod session;
pub mod settings;
pub mod snapshot;
pub mod state;
pub mod working_copy;

pub use diagnostics::{
    Error, ErrorKind, Notice, NoticeKind, NoticeLevel, Progress, Result, printable,
};
