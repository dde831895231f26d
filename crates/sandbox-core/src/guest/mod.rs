//! Talking to a guest: connecting, blocking requests, and the relay that shares a link.

pub mod attachment;
pub mod blocking;
pub mod connect;
pub mod errors;
pub mod meter;
pub mod relay;
pub mod relay_client;
pub mod request;
