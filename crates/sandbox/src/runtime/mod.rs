//! Sandboxes on a runtime of your own, such as a virtual machine or another jail.
//!
//! A runtime only starts and stops boxes, and opens streams to the guest in them. Commands, shell
//! state, files, jobs, ports, recovery and reaping then work as everywhere else. Snapshots do not.
//!
//! 1. Implement [`Provider`].
//! 2. Register it with [`Settings::own_runtime`](crate::Settings::own_runtime).
//! 3. Run [`check`] in your tests.
//!
//! The example `own_runtime` does all three, on bubblewrap.

mod checks;
mod runner;

pub use runner::{Check, check};
pub use runtime_own::{Ability, Mount, Network, Provider, Source, Spec};
