//! The `own` runtime: a [`Provider`] that a program registers, behind the domain's port.
//!
//! The port changes with the product, and a provider must not break. So a provider only starts and stops
//! boxes, and this crate does the rest. Internal to `sandbox`, but for what `sandbox::runtime` exports.
//! Start at [`Provider`], and then `adapter`, which makes an engine of it.
#![warn(missing_docs)]

mod adapter;
mod boxes;
mod provider;
mod spec;

pub use adapter::{Registered, absent};
pub use provider::{Ability, Provider};
pub use spec::{Mount, Network, Source, Spec};
