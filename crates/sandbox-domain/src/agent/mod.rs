//! Running a whole coding agent inside a sandbox. Start at [`entry`], which says what an agent is.

pub mod access;
pub mod base_url;
pub mod directory;
pub mod entry;
pub mod preferences;
pub mod program;
pub mod rewrite;
pub mod script;
