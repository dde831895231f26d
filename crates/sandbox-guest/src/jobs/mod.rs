//! Background jobs: commands that outlive their caller.

pub mod log;
pub mod requests;
pub mod table;
