//! Choosing an engine, and bounding each call to it.

pub mod select;
pub mod timeout;
