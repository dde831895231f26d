//! What a host and a guest say to each other. Internal to `sandbox`: not a stable API.
//!
//! Start at [`Request`]. One byte stream carries a [`Link`], which carries any number of [`Channel`]s. A channel is one
//! operation: it starts with a [`Request`] and ends with a [`Reply`]. Neither end trusts the other,
//! so everything received is bounded.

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
