//! The user's git repository, and the sandbox's own.
//!
//! A sandbox never writes a git directory of the host's. [`config`] and [`pointers`] say what its own starts from,
//! [`mounted`] whether a mount protects the host's, and [`crossing`] what passes between the two. [`guard`] keeps `apply` and `get` out of what git runs.
//! [`leftover`] is for a private sandbox that ends before all has passed.

pub mod config;
pub mod coverage;
pub mod crossing;
pub mod guard;
pub mod index;
pub mod leftover;
pub mod mounted;
pub mod pointers;
pub mod refs;
