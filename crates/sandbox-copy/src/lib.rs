//! The host's half of working on a copy or a mounted repository. Internal to `sandbox`: not a stable API.
//!
//! Start at [`DiskCopies`]. `copy_in` reads the user's directory into a sandbox and a `baseline`. After that, `sync` takes
//! the user's changes in, and `apply` brings the sandbox's out. `host` and `sandbox` look at the two sides, and `git` runs
//! the git of either. [`HostGit`] serves a mount, and `get`. All of it blocks.
//!
//! # Git
//!
//! A sandbox never writes a git directory of the host's. Its own is written as plain files, so an image needs no git.
//! The host's git says what is tracked, ignored and reachable, with hooks, filters and the file monitor turned off.
//! Objects leave a sandbox as a pack, which the host's git checks in a separate directory before the repository gets
//! it.
//!
//! # Merging
//!
//! `sync` and `apply` are the same three-way merge in opposite directions. Before either writes, the baseline records
//! what it is about to write. A later call looks at the destination to see how much of that was done.
//!
//! The log for `--undo` has its own copy of each content, since a rollback takes the baseline back but not the user's
//! files.
//!
//! `imara-diff` compares lines, and the domain combines them. The one small merge library gave other results than
//! `git merge-file`.
//!
//! # Scanning
//!
//! Both sides are scanned for metadata, and a file is read only if its fingerprint differs from the cached one. The
//! guest leaves out the files of a directory whose digest the host knows.
//!
//! For `diff --from`, the snapshot store answers in a guest's place. A file with the same inode, size and ctime on both
//! sides is left out before either is read.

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
