//! One lookup or one connection, from the guest's request to its line in the log.

use std::io::Cursor;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::network::rules::HTTPS;
use sandbox_protocol::gate::{GateReply, GateRequest, Traffic, carry};
use sandbox_protocol::{Channel, MAX_PAYLOAD};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::client_hello::{self, ClientHello};
use crate::dial::{self, Dialed};
use crate::failure::failed;
use crate::http;
use crate::intercept::intercept;
use crate::state::{ActiveConfig, Shared};
use crate::stream::BoxedStream;
use crate::upstream::{Destination, Version};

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
        let active = changes.borrow_and_update().clone();
        let permit = active.policy.decide(&name, port)?;
        let is_read = active.policy.reads_requests(&name, port, &permit.route);
        Ok(hello.map(|hello| (name, hello, permit, is_read, changes)))
    };
    let checked =
        check.await.inspect_err(|refusal| shared.log.refused(host, Some(port), refusal))?;
    let Some((name, hello, permit, is_read, changes)) = checked else { return Ok(()) };

    let mut open = shared.log.begin(&name, port, permit.rule);
    let pass = async {
        let dialed = dial::dial(shared, &name, port, &permit.route).await?;
        let destination = Destination {
            shared: shared.clone(),
            name: name.clone(),
            port,
            route: permit.route.clone(),
            proxy: dialed.proxy.clone(),
        };
        let address = dialed.checked;
        let stays_open = |policy: &Policy| {
            policy.keeps_open(&name, port, &permit.route, address)
                && (is_read || !policy.narrows(&name))
        };
        tokio::select! {
            biased;
            () = withdrawn(changes, stays_open) => Err(Refusal::Withdrawn),
            passed = forward(destination, is_read, channel, hello, dialed, &open.traffic) => passed,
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

/// Resolves when there are new rules under which the connection does not stay open.
async fn withdrawn(
    mut changes: watch::Receiver<Arc<ActiveConfig>>,
    stays_open: impl Fn(&Policy) -> bool,
) {
    while changes.changed().await.is_ok() {
        if !stays_open(&changes.borrow().policy) {
            return;
        }
    }
}

/// Carries an allowed connection: request by request if it `is_read`, and otherwise as plain bytes.
async fn forward(
    destination: Destination,
    is_read: bool,
    channel: &mut Channel,
    hello: ClientHello,
    dialed: Dialed,
    traffic: &Traffic,
) -> Result<(), Refusal> {
    traffic.from_channel.fetch_add(hello.bytes.len() as u64, Ordering::Relaxed);
    let mut outside = dialed.stream;
    if !is_read {
        outside.write_all(&hello.bytes).await.map_err(failed)?;
        let (reader, writer) = tokio::io::split(outside);
        carry(channel, reader, writer, traffic).await;
        return Ok(());
    }

    let (near, far) = tokio::io::duplex(MAX_PAYLOAD);
    let (reader, writer) = tokio::io::split(far);
    let inside = BoxedStream::new(tokio::io::join(Cursor::new(hello.bytes).chain(reader), writer));
    let serve = async {
        if destination.port == HTTPS {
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
