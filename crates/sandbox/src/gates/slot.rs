//! Holds the gate for a sandbox's current boot, and keeps it attached to the guest.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use sandbox_core::{SandboxAddress, Task};
use sandbox_domain::Result;
use sandbox_domain::network::gate_config::{GateConfig, GateReport};
use sandbox_gate::{Ending, Gate};

/// How long a stream must have lasted to be opened again, so that no guest can keep a gate busy with that.
const MIN_STREAM_LIFETIME: Duration = Duration::from_secs(2);

/// The place of one sandbox's gate. It is empty at first, and each boot gets a new gate.
pub struct GateSlot {
    /// Where the gate keeps its log and key. A private sandbox's has no directory.
    dir: Option<PathBuf>,
    serving: Option<Serving>,
}

struct Serving {
    gate: Gate,
    destination: SandboxAddress,
    attached_at: Instant,
}

impl GateSlot {
    pub fn new(dir: Option<PathBuf>) -> Self {
        Self { dir, serving: None }
    }

    pub fn is_attached(&self) -> bool {
        self.serving.as_ref().is_some_and(|serving| serving.gate.is_attached())
    }

    /// Gives the gate its rules and secrets, attaches it if need be, and updates the guest.
    pub async fn configure(
        &mut self,
        task: &Task,
        destination: SandboxAddress,
        config: GateConfig,
    ) -> Result<GateReport> {
        self.serving.take_if(|serving| serving.destination.record.boot != destination.record.boot);
        let new = || Serving {
            gate: Gate::new(self.dir.as_deref()),
            destination,
            attached_at: Instant::now(),
        };
        let serving = self.serving.get_or_insert_with(new);
        serving.gate.configure(config);
        if !serving.gate.is_attached() {
            serving.attach(task).await?;
        }
        serving.gate.update_guest().await
    }

    /// Waits until the gate no longer serves its sandbox, and for ever if it has none yet.
    pub async fn ended(&self) -> Ending {
        match &self.serving {
            Some(serving) => serving.gate.ended().await,
            None => std::future::pending().await,
        }
    }

    /// Opens the stream again, since an engine may cut one while a job still needs its network. False if that fails. It wakes no sandbox.
    pub async fn reattach(&mut self, task: &Task) -> bool {
        let Some(serving) = &mut self.serving else { return false };
        serving.attached_at.elapsed() > MIN_STREAM_LIFETIME
            && serving.attach(task).await.is_ok()
            && serving.gate.update_guest().await.is_ok()
    }
}

impl Serving {
    async fn attach(&mut self, task: &Task) -> Result<()> {
        let stream = task.connect_for_gate(&self.destination).await?;
        self.attached_at = Instant::now();
        self.gate.attach(stream, self.destination.record.boot.as_deref()).await
    }
}
