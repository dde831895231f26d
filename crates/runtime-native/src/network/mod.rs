//! Interfaces for running sandboxes: a veth pair to each service that one may reach, and one to its gate's listeners.
//!
//! Whoever made a user namespace has every capability in it, so an ordinary user can do this from outside. Each pair
//! goes with either of its ends, so no bridge, process or name outlasts the sandboxes.

pub mod gate_interface;
mod namespace;
mod netlink;
mod services;
