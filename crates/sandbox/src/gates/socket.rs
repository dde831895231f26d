//! A gate's socket. A call sends one line of JSON, and gets one back.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use sandbox_core::{SandboxAddress, Task};
use sandbox_domain::mounts::directories::{GATES, gate_dir};
use sandbox_domain::network::gate_config::{GateConfig, GateReport};
use sandbox_domain::state::identity::Identity;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::{FileLock, LockMode};
use sandbox_gate::Ending;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::slot::GateSlot;
use crate::host::LocalHost;
use crate::sockets::{self, read_line};

/// The socket's name. The 1 is the format of the two lines, since a gate may outlast an upgrade.
const SOCKET: &str = "socket-1";
/// How long a call waits for the gate, which is longer than a gate waits for its guest.
const REPLY_TIMEOUT: Duration = Duration::from_secs(40);
/// How long a gate with no sandbox waits for a call before it ends.
const UNATTACHED_TIMEOUT: Duration = Duration::from_secs(10);

/// A caller's stream, and the line that it sent.
type GateCall = (BufReader<UnixStream>, (SandboxAddress, GateConfig));

pub fn failed(why: impl std::fmt::Display) -> Error {
    let hint = "try again; {stop} also ends the gate, whose log is logs/gate.log in `state_dir`";
    Error::new(ErrorKind::StartFailed, format!("the gate failed: {why}"), hint)
}

pub fn make_dir(host: &LocalHost, identity: &Identity) -> Result<()> {
    let dir = host.private_dir(GATES)?.join(identity.name());
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(failed)
}

/// Sends `config` to the task's gate. `None` if no gate listens, or it ended before it answered.
pub async fn call(
    host: &LocalHost,
    identity: &Identity,
    destination: &SandboxAddress,
    config: &GateConfig,
) -> Result<Option<GateReport>> {
    let exchange = async {
        let mut stream =
            sockets::connect(&gate_dir(&host.state_dir, &identity.name()), SOCKET).await?;
        let line = serde_json::to_string(&(destination, config)).ok()? + "\n";
        stream.write_all(line.as_bytes()).await.ok()?;
        read_line::<Result<GateReport, String>>(&mut stream).await
    };
    let answer =
        timeout(REPLY_TIMEOUT, exchange).await.map_err(|_| failed("it does not answer"))?;
    answer.transpose().map_err(failed)
}

/// Runs the task's gate until its sandbox has stopped. Of several that start at once, one serves.
pub async fn serve(task: &Task, host: &LocalHost) -> Result<()> {
    let dir = gate_dir(&host.state_dir, &task.context().identity.name());
    // The directory is the lock, so that nothing is left when it has been deleted.
    let lock = FileLock::try_acquire(&dir, LockMode::Exclusive).map_err(|error| {
        let message = format!("cannot lock {}: {error}", dir.display());
        Error::new(ErrorKind::StartFailed, message, "check `state_dir`")
    })?;
    let Some(_lock) = lock else { return Ok(()) };
    let (listener, _address) = sockets::listen(&dir, SOCKET)?;
    let mut slot = GateSlot::new(Some(dir));
    let (sender, mut calls) = mpsc::channel(16);
    let mut accepting = JoinSet::new();
    accepting.spawn(accept(listener, sender));
    loop {
        tokio::select! {
            biased;
            ending = slot.ended() => if ending == Ending::Dismissed || !slot.reattach(task).await { break },
            Some((mut caller, (destination, config))) = calls.recv() => {
                let report = slot.configure(task, destination, config).await.map_err(|error| error.message().to_owned());
                if let Err(cause) = &report {
                    tracing::warn!(cause, "the gate cannot serve its sandbox");
                }
                let line = serde_json::to_string(&report).unwrap_or_default() + "\n";
                // A caller that gets no answer reports that itself.
                let _ = timeout(Duration::from_secs(1), caller.write_all(line.as_bytes())).await;
                if report.is_err() && !slot.is_attached() {
                    break;
                }
            }
            () = sleep(UNATTACHED_TIMEOUT), if !slot.is_attached() => break,
        }
    }
    tracing::info!("the gate ends");
    Ok(())
}

/// Accepts calls, and reads each on its own, so that a caller that is suspended holds up no other.
async fn accept(listener: UnixListener, calls: mpsc::Sender<GateCall>) {
    let mut reading = JoinSet::new();
    loop {
        let Some(mut caller) = sockets::accept(&listener).await.map(BufReader::new) else {
            continue;
        };
        while reading.try_join_next().is_some() {}
        let calls = calls.clone();
        reading.spawn(async move {
            if let Some(call) = read_line(&mut caller).await {
                // It fails only if the gate is ending, and the caller then starts another.
                let _ = calls.send((caller, call)).await;
            }
        });
    }
}
