//! Background jobs: commands that outlive their caller.

pub mod attach;
mod display;
pub mod log;
pub mod main_job;
pub mod requests;
mod screen;
pub mod table;
