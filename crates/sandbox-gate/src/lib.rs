//! A sandbox's only way out. Internal to `sandbox`: not a stable API.
//!
//! The guest hands each connection to the gate, which asks the domain whether it may be made, and
//! then resolves the name and connects. Whatever goes wrong, the connection is closed.

mod client_hello;
mod connection;
mod connection_log;
mod dial;
mod failure;
mod gate;
mod http;
mod intercept;
mod outbound;
mod secrets;
mod state;
mod stream;

pub use gate::{Ending, Gate};
