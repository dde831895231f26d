//! The host's half of working on a copy. Internal to `sandbox`: not a stable API.
//!
//! Start at [`DiskCopies`]. [`send()`] reads the user's directory into a sandbox and a [`Baseline`]. [`compare()`] finds what a
//! sandbox has changed since, which [`write_patch`] shows and [`apply()`] writes back. All of it blocks.

mod apply;
mod baseline;
mod compare;
mod content;
mod git;
mod gitignore;
mod host_dir;
mod host_path;
mod patch;
mod port;
mod sandbox_dir;
mod scan;
mod send;
mod small_file;

pub use apply::{Applied, apply, recover};
pub use baseline::Baseline;
pub use compare::{Comparison, compare, compare_sandboxes};
pub use patch::{count_lines, write_patch};
pub use port::DiskCopies;
pub use sandbox_dir::SandboxDir;
pub use send::send;
