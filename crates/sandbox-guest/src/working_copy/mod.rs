//! The guest's part in working on a copy or a mounted repository. All of it runs in helper processes, as the default user.

pub mod files;
pub mod git;
pub mod lfs;
