//! The ports to the helper processes, which the `sandbox` crate implements. The other ports are in the domain.

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::network::gate_config::{GateConfig, GateReport};
use sandbox_domain::network::secret_commands::SecretCommand;
use sandbox_domain::ports::Stream;
use sandbox_domain::state::record::Record;
use serde::{Deserialize, Serialize};

/// Which sandbox a relay or a gate connects to. It comes from the engine, never from the guest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SandboxAddress {
    pub id: String,
    pub record: Record,
}

/// Reaches the task's relay, and starts one.
#[async_trait]
pub trait Relay: Send + Sync {
    /// A stream to the task's relay, if one runs.
    async fn connect(&self) -> Option<(SandboxAddress, Stream)>;

    /// Says that a relay to `address` would help the next process.
    fn offer(&self, address: SandboxAddress);
}

/// Reaches a sandbox's gate, and starts one. `C` is the caller's context, which holds this port.
#[async_trait]
pub trait Gates<C>: Send + Sync {
    /// Sends `config` to the sandbox's gate. `None` if no gate runs.
    async fn configure(
        &self,
        context: &C,
        address: &SandboxAddress,
        config: &GateConfig,
    ) -> Result<Option<GateReport>>;

    async fn start(
        &self,
        context: &C,
        address: &SandboxAddress,
        config: &GateConfig,
    ) -> Result<GateReport>;

    /// Runs a secret's command here, as a gate would, and gives the value.
    async fn run_command(
        &self,
        command: &SecretCommand,
        environment: &[(String, String)],
    ) -> Result<String>;
}
