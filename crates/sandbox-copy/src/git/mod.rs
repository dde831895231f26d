//! Running git, the host's or a sandbox's, and what is done with either.

pub mod check_ignore;
pub mod command;
pub mod in_sandbox;
pub mod lfs;
pub mod on_host;
pub mod packs;
pub mod repository;
pub mod seed;
pub mod state;
