//! The policy of a sandbox, as data and pure functions, and the ports through which it is carried
//! out. Internal to `sandbox`: not a stable API.
//!
//! Nothing here does I/O, reads a clock or the environment, or knows an engine's flags.

pub mod accounts;
pub mod binds;
pub mod caller;
pub mod capabilities;
pub mod choosing;
pub mod contents;
pub mod drift;
pub mod env_file;
pub mod environment;
mod error;
pub mod faults;
pub mod fitness;
pub mod folders;
pub mod fresh;
pub mod hardening;
pub mod hardware;
pub mod hermes;
pub mod hermes_cache;
pub mod history;
pub mod host_paths;
pub mod identity;
pub mod inherited;
pub mod instance;
pub mod layout;
pub mod limits;
pub mod losses;
pub mod mount_table;
pub mod mounts;
pub mod network;
mod notice;
pub mod opening;
pub mod plan;
pub mod ports;
pub mod reaping;
pub mod record;
pub mod remedy;
pub mod removal;
pub mod settings;
pub mod sharing;
pub mod snapshots;
pub mod task_state;
mod text;
pub mod units;
pub mod versioned;
pub mod volumes;
pub mod working_copy;
pub mod worktrees;

pub use error::{Error, ErrorKind, Result};
pub use notice::{Notice, NoticeKind, Progress};
pub use text::printable;
