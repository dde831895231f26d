//! What the use cases need of the world. Adapters implement these traits, and so does the fake runtime.
//!
//! The type parameter `G` of the ports for snapshots and copies is a guest that blocking code can send
//! requests to. It is left open here, since the domain does not know the protocol.
//!
//! # A runtime
//!
//! `Engine` makes, lists, starts, stops and removes sandboxes, and opens streams to them. It has `inspect` because a
//! listing lacks the time of a stop. It has `diagnose` because a guest cannot be asked at the pid limit. `promote`
//! gives a successor the task's name.
//!
//! The other parts of a runtime are optional:
//!
//! - `Images` can pull an image, look into it, and copy its directories.
//! - `Roots` can keep a sandbox's root as an image.
//! - `Volumes` manages volumes, which outlive a sandbox on purpose or by accident.
//! - `Builder` builds a Dockerfile whole, or keeps the layers of steps that the core runs.
//! - `Networks` joins a task's services.
//! - `Records` stores a task's record, as Kubernetes does in a ConfigMap, so that a worker on another machine finds it.
//! - `Collections` stores a server's leases and templates, so that several servers share them.
//! - `Overlays` keeps a snapshot unpacked, beneath the overlays of private sandboxes.
//! - `Processes` is for a runtime whose sandboxes are processes of the host's, which no daemon looks after.
//!
//! These traits are not exported to users, since they grow with each feature and a public trait could never change. A
//! user's runtime implements `Provider` instead.
//!
//! # The host
//!
//! `Host` is a set of small ports for the caller's machine, such as `Locks` and `Documents`. `SnapshotStore`,
//! `WorkingCopies` and `Repositories` are ports too, so that the fake runtime can kill a call at any step.

mod builder;
mod collections;
mod engine;
mod host;
mod networks;
mod progress;
mod repositories;
mod snapshot_store;
mod working_copy;

pub use builder::{Builder, CopyFrom, EngineBuilder, LayerStore};
pub use collections::Collections;
pub use engine::*;
pub use host::*;
pub use networks::{Addresses, Member, Networks};
pub use progress::OnProgress;
pub use repositories::*;
pub use snapshot_store::*;
pub use working_copy::*;
