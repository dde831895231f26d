//! The native runtime's store of images, and where they come from. Internal to `sandbox`: not a stable API.
//!
//! All that comes from a registry or an archive is hostile. This crate checks it against its digests,
//! and leaves the unpacking to an [`Unpacker`], which works in a jail.
//!
//! Start at [`Store`], which keeps images, and [`Puller`], which gets them.

#![cfg(target_os = "linux")]

mod archive;
mod build_cache;
pub mod context;
mod dockerignore;
mod inventory;
mod layers;
mod local_engine;
mod manifests;
mod pull;
mod registry;
mod registry_login;

mod registry_settings;
mod responses;
mod store;

pub use inventory::{Lease, StoredImage};
pub use layers::Merge;
pub use pull::Puller;
pub use store::{Below, Image, Store, Unpacker};
