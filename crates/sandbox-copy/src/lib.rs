//! The host's half of working on a copy or a mounted repository. Internal to `sandbox`: not a stable API.
//!
//! Start at [`DiskCopies`]. `copy_in` reads the user's directory into a sandbox and a `baseline`. After that, `sync` takes
//! the user's changes in, and `apply` brings the sandbox's out. `host` and `sandbox` look at the two sides, and `git` runs
//! the git of either. [`HostGit`] serves a mount, and `get`. All of it blocks.

mod apply;
mod baseline;
mod contents;
mod copy_in;
mod errors;
mod git;
mod host;
mod mounted;
mod patch;
mod patterns;
mod port;
mod sandbox;
mod small_file;
mod sync;

pub use mounted::HostGit;
pub use port::DiskCopies;
