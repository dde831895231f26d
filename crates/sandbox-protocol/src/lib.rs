//! What a host and a guest say to each other. Internal to `sandbox`: not a stable API.
//!
//! Start at [`Request`]. One byte stream carries a [`Link`], which carries any number of [`Channel`]s. A channel is one
//! operation: it starts with a [`Request`] and ends with a [`Reply`]. Neither end trusts the other,
//! so everything received is bounded.
//!
//! # Channels
//!
//! Frames carry the channels. A channel uses JSON for control and raw bytes for data, and has a window of 1 MiB.
//!
//! A guest opens the channels with even numbers, and only to a gate. Any other host ends the link if a guest opens one.
//! Those channels have a window of 160 KiB, and there are at most 1,280 of them.
//!
//! # Why not yamux
//!
//! The multiplexer is our own, because a channel needs three things that a plain byte stream lacks:
//!
//! - A cancellation must overtake stdin that is waiting for credit.
//! - A closed channel must be noticed without reading from it.
//! - A request should be one write, since each write passes through several processes of the engine's.

pub mod blocking;
mod boot;
pub mod builds;
pub mod copies;
pub mod gate;
pub mod lfs;
mod link;
mod messages;
mod quote;
pub mod services;
pub mod snapshots;
mod text;
mod tree_root;
pub mod usage;

pub use boot::{BOOT_FORMAT, Boot};
pub use link::{
    Channel, Incoming, Link, LinkError, MAX_CONTROL, MAX_PAYLOAD, Packet, Receiver, Sender, Share,
};
pub use messages::*;
pub use quote::shell_quote;
pub use text::Text;
pub use tree_root::root_name;

/// The version of this guest, which its greeting gives. It grows with each release that teaches the guest a request.
pub const VERSION: u32 = 3;
