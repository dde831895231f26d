//! The sandbox's end of the gate. Nothing here is trusted: the gate checks each connection itself.
//!
//! The guest is the sandbox's name server. It answers an allowed name with a loopback address that
//! stands for it, listens there, and turns each connection into a channel to the gate.

pub mod clients;
pub mod connections;
pub mod dns;
pub mod gate;
pub mod listeners;
pub mod refusals;
pub mod resolver;
pub mod state;
pub mod system_bundle;
pub mod trust;
