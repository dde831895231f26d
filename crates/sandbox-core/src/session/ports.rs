//! What listens inside a sandbox.

use core::net::IpAddr;

use sandbox_domain::Result;
use sandbox_domain::settings::Network;
use sandbox_protocol::{MAX_LISTENERS, Reply, Request};
use serde::Serialize;

use super::exchange::expect_reply;
use super::sandbox::Sandbox;

/// The most characters of a program's name that are passed on. The kernel keeps only 15 bytes.
const MAX_NAME: usize = 64;

/// A TCP port that something in the sandbox listens on. It serializes as `sandbox ports --json` prints it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// What to give [`Sandbox::forward`].
    pub port: u16,
    /// The address that it is bound to.
    pub address: IpAddr,
    /// A process that has it, as the sandbox numbers them. Another user's may not be known.
    pub pid: Option<u32>,
    /// What that process calls itself. It is the sandbox's own text.
    pub program: Option<String>,
}

impl Sandbox {
    /// The TCP ports that its processes listen on, the lowest first, and at most 1,024.
    pub async fn ports(&self) -> Result<Vec<Port>> {
        let mut exchange = self.exchange(Request::Listeners, &[]).await?;
        let mut listeners = expect_reply!(exchange, Reply::Listeners { listeners } => listeners)?;
        // On the host's network, the host's own are seen too.
        if exchange.attachment.record.metadata.effective().network == Network::Host {
            listeners.retain(|listener| listener.process.is_some());
        }
        let ports = listeners.into_iter().take(MAX_LISTENERS).map(|listener| {
            let (pid, name) = listener.process.unzip();
            let program = name.map(|name| name.chars().take(MAX_NAME).collect());
            Port { port: listener.address.port(), address: listener.address.ip(), pid, program }
        });
        Ok(ports.collect())
    }
}
