//! The relay's socket. It keeps one sandbox's link warm for one-shot programs, as ssh's ControlPersist does.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::{Resource, getrlimit};
use sandbox_core::{Relay, SandboxAddress, Task};
use sandbox_domain::Result;
use sandbox_domain::ports::{Locks, Stream};
use sandbox_domain::state::identity::{Identity, digest};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio_util::compat::TokioAsyncReadCompatExt;

use crate::background::job::{BackgroundJob, ENGINE_VARIABLES, Helper, Work};
use crate::host::LocalHost;
use crate::sockets;

const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const DIR: &str = "relays";

/// Finds and starts one task's relay on this machine.
pub struct LocalRelay {
    pub host: LocalHost,
    pub identity: Identity,
    pub helper: Helper,
}

impl LocalRelay {
    /// The socket's name. Another binary, another route to the engine, or other limits get another relay, and the old one idles out.
    fn socket(&self) -> String {
        let binary = std::fs::metadata(&self.helper.program).ok();
        let binary = binary.map(|file| (file.ino(), file.len(), file.mtime(), file.mtime_nsec()));
        let variables = ENGINE_VARIABLES.map(|name| self.helper.caller.variable(name));
        let route = format!("{binary:?}{variables:?}");
        digest(&[self.identity.hash().as_bytes(), route.as_bytes(), inherited_limits().as_bytes()])
    }
}

/// The limits and priority that a relay inherits from the caller that starts it, and must not pass on to any other.
fn inherited_limits() -> String {
    let limits = [Resource::As, Resource::Data, Resource::Fsize, Resource::Stack, Resource::Nproc];
    let limits = limits.map(|limit| getrlimit(limit).current);
    let files = getrlimit(Resource::Nofile).maximum;
    format!("{limits:?}{files:?}{:?}", rustix::process::getpriority_process(None))
}

#[async_trait]
impl Relay for LocalRelay {
    async fn connect(&self) -> Option<(SandboxAddress, Stream)> {
        let mut stream = sockets::connect(&self.host.state_dir.join(DIR), &self.socket()).await?;
        let destination = sockets::read_line(&mut stream).await?;
        Some((destination, Box::pin(stream.compat())))
    }

    fn offer(&self, destination: SandboxAddress) {
        // Under a limit on CPU time, a relay would use that up, and die with other callers' commands.
        if getrlimit(Resource::Cpu).current.is_none() {
            let work = Work::Relay { socket: self.socket(), destination: Box::new(destination) };
            BackgroundJob::new(&self.host, &self.identity, work).detach(&self.helper);
        }
    }
}

/// Runs a relay until its link ends or nobody has called for a while. Of several that start at once, one serves.
pub async fn serve(
    task: &Task,
    host: &LocalHost,
    socket: &str,
    destination: &SandboxAddress,
) -> Result<()> {
    let Some(_lock) = host.try_lock(&format!("relay-{socket}"))? else { return Ok(()) };
    let upstream = task.connect_for_relay(destination).await?;
    let (listener, address) = sockets::listen(&host.private_dir(DIR)?, socket)?;
    let greeting = serde_json::json!(destination).to_string() + "\n";
    tracing::info!(id = destination.id, "the relay has started");
    let mut clients = JoinSet::new();
    loop {
        tokio::select! {
            () = upstream.ended() => break,
            () = tokio::time::sleep(IDLE_TIMEOUT), if clients.is_empty() => break,
            Some(_) = clients.join_next() => {}
            accepted = sockets::accept(&listener) => {
                // A caller that is not served goes through the engine.
                let Some(mut client) = accepted else { continue };
                let (upstream, greeting) = (upstream.clone(), greeting.clone());
                clients.spawn(async move {
                    if client.write_all(greeting.as_bytes()).await.is_ok() {
                        upstream.serve(client).await;
                    }
                });
            }
        }
    }
    let clients = clients.len();
    tracing::info!(clients, "the relay ends, since it is idle or its link has ended");
    // A socket that stays is taken for a dead relay's.
    let _ = std::fs::remove_file(&address.path);
    Ok(())
}
