//! The sandbox's end of the gate. Nothing here is trusted: the gate checks each connection itself.
//!
//! The guest is the sandbox's name server. It answers an allowed name with an address that stands for it: one behind
//! the gate's own `interface`, or else one of the loopback. It listens there, and turns each connection into a channel to the gate.

pub mod clients;
pub mod connections;
pub mod dns;
pub mod gate;
pub mod hosts;
pub mod interface;
pub mod listeners;
pub mod refusals;
pub mod resolver;
pub mod state;
pub mod system_bundle;
pub mod trust;
