//! Choosing an engine, and bounding each call to it.

pub mod timeout;
