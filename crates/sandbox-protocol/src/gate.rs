//! What a guest and a gate say to each other.
//!
//! The gate opens one channel with [`Request::Gate`](crate::Request::Gate), and sends a [`Setup`] on it
//! at each change. The guest opens a channel with an [`GateRequest`] for each lookup and each connection.

use core::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Channel, Input, MAX_PAYLOAD, Packet, Variables};

/// The most connections at once. A guest holds further ones back, since a gate would close them.
pub const MAX_CONNECTIONS: usize = 1024;
/// Where Debian and Alpine, Fedora, SUSE and others keep their roots. The guest adds to the first that is there.
pub const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// What a stream to a native guest starts with if it only hands over sockets of the gate's own network namespace. No frame starts so.
pub const SOCKETS_GREETING: [u8; 8] = [0xff; 8];
/// How many sockets that is. Each serves one port, for all names.
pub const GATE_SOCKETS: usize = 32;
/// The addresses that are routed to that namespace: 198.18.0.0/15, which is set aside for tests and used by no real host.
pub const GATE_NETWORK: (Ipv4Addr, u8) = (Ipv4Addr::new(198, 18, 0, 0), 15);
/// A connection that has ended in one direction is freed when the other has been quiet this long.
const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(120);

/// The gate's settings for the guest. It makes the guest forget earlier answers, and the guest replies once it is in force.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// Variables for every command.
    pub placeholders: Variables,
    /// Certificates to trust beside the image's own, in PEM. With none, nothing is done about trust.
    pub roots: String,
}

/// What a guest asks of the gate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "ask", rename_all = "snake_case")]
pub enum GateRequest {
    Lookup {
        name: String,
    },
    /// Connects to a host. Data follows at once, and [`Input::End`] ends each direction.
    Connect {
        name: String,
        port: u16,
    },
    #[serde(other)]
    Unknown,
}

/// What the gate answers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "snake_case")]
pub enum GateReply {
    /// The name is allowed on these ports.
    Ports { ports: Vec<u16> },
    /// The guest hands `reason` back unread, in a [`Finding`](crate::Finding). It may come in the middle of a connection.
    Refused { reason: serde_json::Value },
    #[serde(other)]
    Unknown,
}

/// How a connection ended.
#[derive(Debug, PartialEq)]
pub enum ConnectionEnd {
    /// Each end said that it had no more to send.
    Whole,
    /// Either end broke off. The channel's may have said why.
    Cut(Option<GateReply>),
}

/// The bytes of a connection so far.
#[derive(Debug, Default)]
pub struct Traffic {
    pub from_channel: AtomicU64,
    pub to_channel: AtomicU64,
}

impl Traffic {
    fn total(&self) -> u64 {
        self.from_channel.load(Ordering::Relaxed) + self.to_channel.load(Ordering::Relaxed)
    }
}

/// Passes bytes both ways between a channel and a stream. Each direction waits for its own reader, and ends alone.
pub async fn carry(
    channel: &mut Channel,
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    traffic: &Traffic,
) -> ConnectionEnd {
    let Channel { sender, receiver } = channel;
    let one_has_ended = tokio::sync::Notify::new();
    let inward = async {
        loop {
            match receiver.next().await.or(Err(None))? {
                Packet::Data(bytes) => {
                    traffic.from_channel.fetch_add(bytes.len() as u64, Ordering::Relaxed);
                    writer.write_all(&bytes).await.or(Err(None))?;
                    writer.flush().await.or(Err(None))?;
                }
                packet if packet.message() == Ok(Input::End) => break,
                packet => return Err(packet.message().ok()),
            }
        }
        one_has_ended.notify_one();
        // A stream that is broken shows in the other direction.
        let _ = writer.shutdown().await;
        Ok(())
    };
    let outward = async {
        let mut buffer = Vec::with_capacity(MAX_PAYLOAD);
        loop {
            buffer.clear();
            let read = tokio::select! {
                read = reader.read_buf(&mut buffer) => read.or(Err(None))?,
                // What the other end sent before it closed is still to be passed on.
                () = sender.interrupted() => break,
            };
            traffic.to_channel.fetch_add(read as u64, Ordering::Relaxed);
            if read == 0 {
                // So does a channel that is closed.
                let _ = sender.message(&Input::End).await;
            }
            if read == 0 || sender.data(&buffer).await.is_err() {
                break;
            }
        }
        one_has_ended.notify_one();
        Ok(())
    };
    let abandoned = async {
        one_has_ended.notified().await;
        let mut seen = None;
        while seen.replace(traffic.total()) != Some(traffic.total()) {
            tokio::time::sleep(HALF_CLOSED_TIMEOUT).await;
        }
    };
    tokio::select! {
        both = async { tokio::try_join!(inward, outward) } => both.map_or_else(ConnectionEnd::Cut, |_| ConnectionEnd::Whole),
        () = abandoned => ConnectionEnd::Cut(None),
    }
}
