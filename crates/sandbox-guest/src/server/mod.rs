//! Accepting streams from hosts, dispatching their requests, and deciding when to exit.

pub mod bridge;
pub mod dispatch;
pub mod lifetime;
pub mod listener;
pub mod pause;
pub mod socket;
