//! The policy of a sandbox, as data and pure functions, and the ports through which it is carried
//! out. Internal to `sandbox`: not a stable API.
//!
//! Nothing here does I/O, reads a clock or the environment, or knows an engine's flags.

pub mod diagnostics;
pub mod lifecycle;
pub mod mounts;
pub mod network;
pub mod plan;
pub mod ports;
pub mod runtime;
pub mod session;
pub mod settings;
pub mod snapshot;
pub mod state;
pub mod working_copy;

pub use diagnostics::{
    Error, ErrorKind, Notice, NoticeKind, NoticeLevel, Progress, Result, printable,
};
