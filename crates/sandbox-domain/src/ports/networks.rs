//! The port through which a task's services reach each other.

use core::net::Ipv4Addr;
use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::Result;
use crate::compose::topology::Membership;
use crate::state::identity::Labels;

/// A running sandbox, and the networks that it is to be on.
pub struct Member {
    pub id: String,
    pub networks: Vec<Membership>,
}

/// A sandbox's address on each of its networks, by their names.
pub type Addresses = BTreeMap<String, Ipv4Addr>;

/// The part of an engine that joins sandboxes. One that keeps no networks of its own needs only `join`.
#[async_trait]
pub trait Networks: Send + Sync {
    /// Makes a network before any sandbox that is on it, unless it is there.
    async fn create(&self, _network: &Membership, _labels: &Labels) -> Result<()> {
        Ok(())
    }

    /// Lets those of `members` that share a network reach each other, and no others. A second call changes nothing.
    async fn join(&self, members: &[Member]) -> Result<Vec<Addresses>>;

    /// The networks with these labels, each with its name and all of its labels.
    async fn list(&self, _labels: &Labels) -> Result<Vec<(String, Labels)>> {
        Ok(Vec::new())
    }

    /// Removes a network, unless it is gone or a running sandbox is on it.
    async fn remove(&self, _name: &str) -> Result<()> {
        Ok(())
    }
}
