//! The host's half of working on a copy. Internal to `sandbox`: not a stable API.
//!
//! [`send`] reads the user's directory into a sandbox and a [`Baseline`]. [`compare`] finds what a
//! sandbox has changed since, which [`write_patch`] shows and [`apply`] writes back. All of it blocks.

mod applying;
mod baseline;
mod comparing;
mod content;
mod dir;
mod git;
mod ignoring;
mod inside;
mod patch;
mod port;
mod scan;
mod sending;
mod source;
mod users_dir;

pub use applying::{Applied, apply, recover};
pub use baseline::Baseline;
pub use comparing::{Comparison, compare, compare_sandboxes};
pub use inside::Inside;
pub use patch::{count_lines, write_patch};
pub use port::DiskCopies;
pub use sending::send;
pub use source::{Source, Ways};
