//! `ports` and `forward`.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox::{Port, Result, Settings};
use serde_json::json;
use tokio::task::JoinSet;

use crate::console::{Console, or_dash};
use crate::with_sandbox::interruptible;

/// Parses `[LOCAL:]PORT` into the host's port and the sandbox's.
pub fn parse(text: &str) -> Result<(u16, u16), String> {
    let (local, port) = text.split_once(':').unwrap_or((text, text));
    local
        .parse()
        .ok()
        .zip(port.parse().ok().filter(|port| *port > 0))
        .ok_or_else(|| "write PORT or LOCAL:PORT, each from 1 to 65535".into())
}

pub async fn list(settings: &Settings, console: &Console) -> Result<u8> {
    let row = |Port { port, address, pid, program, .. }: &Port| {
        [port.to_string(), address.to_string(), or_dash(*pid), or_dash(program.as_ref())]
    };
    interruptible(settings.open_existing(), console, async |sandbox| {
        console.list(&sandbox.ports().await?, ["PORT", "ADDRESS", "PID", "PROGRAM"], row);
        Ok(0)
    })
    .await
}

/// Forwards each pair from [`parse`] until a signal comes. If one cannot be served, none is.
pub async fn forward(ports: &[(u16, u16)], settings: &Settings, console: &Console) -> Result<u8> {
    interruptible(settings.open(), console, async |sandbox| {
        // Raised only now, since a sandbox that this call starts may inherit it. A failure only allows fewer connections.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let mut forwards = Vec::new();
        for &(local, port) in ports {
            forwards.push((sandbox.forward(local, port).await?, port));
        }
        let mut endings = JoinSet::new();
        for (forward, port) in forwards {
            let address = forward.address();
            console.result(
                json!({ "address": address, "local_port": address.port(), "port": port }),
                &sandbox.take_notices(),
                Some(&address.to_string()),
            );
            console.remark(format_args!(
                "forwarding {address} to port {port} in the sandbox; Ctrl-C ends it"
            ));
            endings.spawn(async move { forward.ended().await });
        }
        endings.join_next().await.and_then(|ended| ended.ok()).map_or(Ok(0), Err)
    })
    .await
}
