//! The gate: the egress proxy through which a sandbox with rules makes every connection.
//! Internal to `sandbox`: not a stable API.
//!
//! The guest hands each connection to the gate, which asks the domain whether it may be made, and
//! then resolves the name and connects. Whatever goes wrong, the connection is closed.
//!
//! Start at [`Gate`], and then read `connection`, which follows one connection from its request to its end.
//!
//! # The path of a connection
//!
//! The guest is the name server of a sandbox whose network is off. It answers an allowed name with an address that is
//! derived from the name. So an address that a program keeps across a restart still means that host. On `native` those
//! addresses are in a second network namespace, whose sockets the host hands to the guest. Elsewhere they are on the
//! loopback.
//!
//! The guest listens at those addresses, and opens a channel to the gate for each connection. The gate has its own
//! stream to the guest, so that a download delays no command.
//!
//! The gate asks the domain again, and reads the name in the TLS hello or in each HTTP request. It then resolves the
//! name, and dials the address that it has checked.
//!
//! # Secrets and request rules
//!
//! For a host with a secret or with `allow_requests`, the gate terminates TLS and checks each request. The gate itself
//! runs a secret's command, so that a token is renewed also when no caller is there.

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
