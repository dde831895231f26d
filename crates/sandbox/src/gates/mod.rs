//! Where a sandbox's gate runs, and how a call reaches it.
//!
//! A task's gate listens on a socket in the state directory, whether it is a process of its own or part
//! of a Rust program. A private sandbox's ends with its owner, and needs neither.

mod slot;
mod socket;

use std::time::Duration;

use async_trait::async_trait;
use sandbox_core::{Context, Gates, SandboxAddress, Task};
use sandbox_domain::Result;
use sandbox_domain::network::gate_config::{GateConfig, GateReport};
use sandbox_domain::network::secret_commands::SecretCommand;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, sleep};

use crate::background::job::{BackgroundJob, Helper, Work};
use crate::host::LocalHost;
use slot::GateSlot;
pub use socket::serve;

/// How long a new gate may take to listen.
const START_TIMEOUT: Duration = Duration::from_secs(15);
/// When a gate that does not listen is launched again. One that starts while another is ending gives up.
const RELAUNCH_INTERVAL: Duration = Duration::from_secs(2);

/// Starts and configures gates on this machine.
pub struct LocalGates {
    host: LocalHost,
    /// The program that runs a gate. With none, the gate is a Tokio task of this process.
    helper: Option<Helper>,
    /// A private sandbox's gate.
    private: Mutex<GateSlot>,
}

impl LocalGates {
    pub fn new(host: LocalHost, helper: Option<Helper>) -> Self {
        Self { host, helper, private: GateSlot::new(None).into() }
    }

    /// Starts a gate. The receiver gets the cause if it fails.
    fn launch(&self, context: &Context) -> Result<oneshot::Receiver<String>> {
        let Some(helper) = &self.helper else {
            let task = Task::new(Context { gates: None, ..context.clone() });
            let host = self.host.clone();
            let (sender, receiver) = oneshot::channel();
            tokio::spawn(async move {
                serve(&task, &host).await.err().map(|error| sender.send(error.to_string()))
            });
            return Ok(receiver);
        };
        let failed = |error| socket::failed(format_args!("{}: {error}", helper.program.display()));
        BackgroundJob::new(&self.host, &context.identity, Work::Gate).start(helper).map_err(failed)
    }
}

#[async_trait]
impl Gates<Context> for LocalGates {
    async fn configure(
        &self,
        context: &Context,
        destination: &SandboxAddress,
        config: &GateConfig,
    ) -> Result<Option<GateReport>> {
        if context.call.private {
            let task = Task::new(context.clone());
            let mut slot = self.private.lock().await;
            return slot.configure(&task, destination.clone(), config.clone()).await.map(Some);
        }
        socket::call(&self.host, &context.identity, destination, config).await
    }

    async fn start(
        &self,
        context: &Context,
        destination: &SandboxAddress,
        config: &GateConfig,
    ) -> Result<GateReport> {
        socket::make_dir(&self.host, &context.identity)?;
        let mut failure = self.launch(context)?;
        let (started, mut launched) = (Instant::now(), Instant::now());
        while started.elapsed() < START_TIMEOUT {
            if let Ok(cause) = failure.try_recv() {
                return Err(socket::failed(cause));
            }
            if launched.elapsed() > RELAUNCH_INTERVAL {
                failure = self.launch(context)?;
                launched = Instant::now();
            }
            let pause = started.elapsed() / 8;
            sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(50))).await;
            if let Some(report) = self.configure(context, destination, config).await? {
                return Ok(report);
            }
        }
        Err(socket::failed("it did not start in 15 s"))
    }

    async fn run_command(
        &self,
        command: &SecretCommand,
        environment: &[(String, String)],
    ) -> Result<String> {
        sandbox_gate::run_command(command, environment).await
    }
}
