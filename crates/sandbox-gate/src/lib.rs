//! A sandbox's only way out. Internal to `sandbox`: not a stable API.
//!
//! The guest hands each connection to the gate, which asks the domain whether it may be made, and
//! then resolves the name and connects. Whatever goes wrong, the connection is closed.

mod connection;
mod dialing;
mod gate;
mod hello;
mod http;
mod io;
mod logbook;
mod secrets;
mod standing;
mod way_out;

pub use gate::{Ending, Gate};
