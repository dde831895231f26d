//! The guest's own files in `/.sandbox`.

pub mod repair;
pub mod state_files;
