//! The ports on which the sandbox's programs listen.

pub mod forward;
pub mod listening;
