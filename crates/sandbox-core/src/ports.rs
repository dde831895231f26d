//! The ports to the helper processes, which the `sandbox` crate implements. The other ports are in the domain.

use async_trait::async_trait;
use sandbox_domain::ports::Stream;
use sandbox_domain::state::record::Record;
use serde::{Deserialize, Serialize};

/// Which sandbox a relay or a gate connects to. It comes from the engine, never from the guest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Destination {
    pub id: String,
    pub record: Record,
}

/// Reaches the task's relay, and starts one.
#[async_trait]
pub trait Relay: Send + Sync {
    /// A stream to the task's relay, if one runs.
    async fn connect(&self) -> Option<(Destination, Stream)>;

    /// Says that a relay to `destination` would help the next process.
    fn offer(&self, destination: Destination);
}
