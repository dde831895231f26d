//! Talking to a guest: connecting, blocking requests, and the relay that shares a link.
//!
//! # The relay
//!
//! A one-shot CLI would pay for an engine's exec at each call. So the first call leaves a relay behind. The relay is a
//! process that holds the stream, and serves it on a socket that only its user can open. It ends after two idle
//! minutes, or with its sandbox.
//!
//! A relay has no policy and no secret. Each client checks for drift and greets the guest itself, and goes through the
//! engine if anything is wrong. Killing a relay ends the commands in flight, and costs the next call one exec.
//!
//! Another binary, another `DOCKER_HOST`, or a caller with other resource limits gets another relay.

pub mod attachment;
pub mod blocking;
pub mod connect;
pub mod errors;
pub mod meter;
pub mod relay;
pub mod relay_client;
pub mod request;
