//! One lookup or one connection, from the guest's request to its line in the log.

use std::io::Cursor;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::network::policy::Route;
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::network::rules::{HTTP, HTTPS};
use sandbox_protocol::gate::{GateReply, GateRequest, Traffic, carry};
use sandbox_protocol::{Channel, MAX_PAYLOAD};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::client_hello::{self, ClientHello};
use crate::dial::{self, Dialed};
use crate::failure::failed;
use crate::http::{self, Destination, Version};
use crate::intercept::intercept;
use crate::state::{ActiveConfig, Shared};
use crate::stream::BoxedStream;

/// For what an honest guest does at once.
const GUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Answers the one request on a channel.
pub async fn serve(shared: Arc<Shared>, mut channel: Channel) {
    let answer = match timeout(GUEST_TIMEOUT, channel.receiver.message()).await {
        Ok(Ok(GateRequest::Lookup { name })) => look_up(&shared, &name).map(Some),
        Ok(Ok(GateRequest::Connect { name, port })) => {
            connect(&shared, &mut channel, &name, port).await.map(|()| None)
        }
        _ => return,
    };
    let refused = |refusal| {
        Some(GateReply::Refused { reason: serde_json::to_value(refusal).unwrap_or_default() })
    };
    if let Some(answer) = answer.unwrap_or_else(refused) {
        // A guest that does not take the answer sees the channel close.
        let _ = timeout(GUEST_TIMEOUT, channel.sender.message(&answer)).await;
    }
}

fn parse(name: &str) -> Result<HostName, Refusal> {
    name.parse().or(Err(Refusal::NotAName))
}

/// Answers a lookup from the rules alone. No name is resolved before a connection to it is allowed.
fn look_up(shared: &Shared, name: &str) -> Result<GateReply, Refusal> {
    let ports = parse(name).and_then(|name| shared.config().policy.ports(&name));
    let ports = ports.inspect_err(|refusal| shared.log.refused(name, None, refusal))?;
    Ok(GateReply::Ports { ports: ports.into_iter().collect() })
}

async fn connect(
    shared: &Arc<Shared>,
    channel: &mut Channel,
    host: &str,
    port: u16,
) -> Result<(), Refusal> {
    let check = async {
        let name = parse(host)?;
        shared.config().policy.decide(&name, port)?;
        let hello = match port {
            HTTPS => client_hello::read(&mut channel.receiver, &name).await?,
            _ => Some(ClientHello::default()),
        };
        // The rules may have changed while the client took its time.
        let mut changes = shared.configs.subscribe();
        let permit = changes.borrow_and_update().policy.decide(&name, port)?;
        Ok(hello.map(|hello| (name, hello, permit, changes)))
    };
    let checked =
        check.await.inspect_err(|refusal| shared.log.refused(host, Some(port), refusal))?;
    let Some((name, hello, permit, changes)) = checked else { return Ok(()) };

    let mut open = shared.log.begin(&name, port, permit.rule);
    let pass = async {
        let dialed = dial::dial(shared, &name, port, &permit.route).await?;
        let destination = Destination {
            shared: shared.clone(),
            name: name.clone(),
            port,
            proxy: dialed.proxy.clone(),
        };
        tokio::select! {
            biased;
            () = withdrawn(changes, &name, port, &permit.route, dialed.checked) => Err(Refusal::Withdrawn),
            passed = forward(destination, channel, hello, dialed, &open.traffic) => passed,
        }
    };
    let passed = pass.await;
    if let Err(refusal @ Refusal::Failed(_)) = &passed {
        // A guest can cause thousands a second, and the log of connections has each.
        tracing::debug!(host = name.as_str(), port, cause = ?refusal.to_string(), "a connection failed");
    }
    open.refusal = passed.clone().err();
    passed
}

/// Resolves when new rules would not have led to `address` by this route.
async fn withdrawn(
    mut changes: watch::Receiver<Arc<ActiveConfig>>,
    name: &HostName,
    port: u16,
    route: &Route,
    address: Option<IpAddr>,
) {
    while changes.changed().await.is_ok() {
        if !changes.borrow().policy.keeps_open(name, port, route, address) {
            return;
        }
    }
}

/// Carries an allowed connection: as plain bytes, or as HTTP on port 80 and for a host that has secrets.
async fn forward(
    destination: Destination,
    channel: &mut Channel,
    hello: ClientHello,
    dialed: Dialed,
    traffic: &Traffic,
) -> Result<(), Refusal> {
    let has_secrets = destination
        .shared
        .config()
        .policy
        .secrets_for(&destination.name, destination.port)
        .next()
        .is_some();
    traffic.from_channel.fetch_add(hello.bytes.len() as u64, Ordering::Relaxed);
    let mut outside = dialed.stream;
    if !has_secrets && destination.port != HTTP {
        outside.write_all(&hello.bytes).await.map_err(failed)?;
        let (reader, writer) = tokio::io::split(outside);
        carry(channel, reader, writer, traffic).await;
        return Ok(());
    }

    let (near, far) = tokio::io::duplex(MAX_PAYLOAD);
    let (reader, writer) = tokio::io::split(far);
    let inside = BoxedStream::new(tokio::io::join(Cursor::new(hello.bytes).chain(reader), writer));
    let serve = async {
        if has_secrets {
            intercept(destination, inside, outside, &hello.protocols).await
        } else {
            http::serve(destination, Version::One, inside, outside).await
        }
    };
    let (reader, writer) = tokio::io::split(near);
    // A refusal is looked for first, so that the guest hears of it before the connection's end.
    tokio::select! {
        biased;
        Err(refusal) = Box::pin(serve) => Err(refusal),
        _ = carry(channel, reader, writer, traffic) => Ok(()),
    }
}
