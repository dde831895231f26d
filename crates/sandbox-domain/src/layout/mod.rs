//! What is mounted where.

mod choice;
mod protection;
mod scratch;
mod table;

pub use choice::{Guarded, Layout, paths_to_inspect, writable_sources};
