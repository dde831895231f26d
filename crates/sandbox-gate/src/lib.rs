//! The gate: the egress proxy through which a sandbox with rules makes every connection.
//! Internal to `sandbox`: not a stable API.
//!
//! The guest hands each connection to the gate, which asks the domain whether it may be made, and
//! then resolves the name and connects. Whatever goes wrong, the connection is closed.
//!
//! Start at [`Gate`], and then read `connection`, which follows one connection from its request to its end.

mod client_hello;
mod connection;
mod connection_log;
mod dial;
mod failure;
mod gate;
mod http;
mod intercept;
mod outbound;
mod request_body;
mod requests;
mod secrets;
mod state;
mod stream;
mod upstream;
mod verifier;

pub use gate::{Ending, Gate};
pub use secrets::run_command;
