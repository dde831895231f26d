//! The native runtime's store of images, and where they come from. Internal to `sandbox`: not a stable API.
//!
//! All that comes from a registry or an archive is hostile. This crate checks it against its digests,
//! and leaves the unpacking to an [`Unpacker`], which works in a jail.

#![cfg(target_os = "linux")]

mod archive;
mod collecting;
mod engines;
mod layers;
mod manifests;
mod pulling;
mod registry;
mod registry_login;
mod responses;
mod store;

pub use collecting::{Lease, StoredImage};
pub use layers::Merge;
pub use pulling::Puller;
pub use store::{Image, Store, Unpacker};
