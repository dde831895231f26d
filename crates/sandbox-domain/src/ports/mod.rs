//! What the use cases need of the world. Adapters implement these traits, and so does the fake runtime.
//!
//! The type parameter `G` of the ports for snapshots and copies is a guest that blocking code can send
//! requests to. It is left open here, since the domain does not know the protocol.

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
