//! Serving a sandbox's port on the host's loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use sandbox_domain::{Error, Result};
use sandbox_protocol::{Input, MAX_PAYLOAD, Packet, Reply, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::exchange::{Effect, Exchange, STALL};
use crate::sandbox::Sandbox;

/// Further connections wait in the listener's queue.
const MOST_CONNECTIONS: usize = 1000;

/// A port that is being forwarded. Dropping it closes the listener and its connections.
#[derive(Debug)]
pub struct Forward {
    address: SocketAddr,
    _serving: JoinSet<()>,
}

impl Forward {
    /// Where it listens, always on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Sandbox {
    /// Serves the sandbox's `port` at `local` on the host's loopback, also with the network off.
    /// A `local` of 0 takes any free port.
    pub async fn forward(&self, local: u16, port: u16) -> Result<Forward> {
        let failed = |error: std::io::Error| {
            Error::invalid(
                format!("cannot listen on 127.0.0.1:{local}: {error}"),
                "give another local port, or 0 for any free one",
            )
            .caused_by(error)
        };
        if port == 0 {
            return Err(Error::invalid(
                "0 is not a port that a server can have",
                "give the port that it listens on in the sandbox",
            ));
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let mut serving = JoinSet::new();
        serving.spawn(accept(self.clone(), listener, port));
        Ok(Forward { address, _serving: serving })
    }
}

async fn accept(sandbox: Sandbox, listener: TcpListener, port: u16) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((socket, _)) => {
                    let sandbox = sandbox.clone();
                    connections.spawn(async move {
                        if let Err(error) = join(&sandbox, socket, port).await {
                            tracing::warn!("a forwarded connection failed: {error}");
                        }
                    });
                }
                // Out of descriptors, most likely, until some connection ends.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

async fn join(sandbox: &Sandbox, mut socket: TcpStream, port: u16) -> Result<()> {
    let mut exchange = sandbox.exchange(&Request::Connect { port }, &[], Effect::Reads).await?;
    if exchange.reply(Some(STALL)).await? != Reply::Connected {
        return Err(exchange.unexpected().await);
    }
    let _ = socket.set_nodelay(true);
    let (mut reader, mut writer) = socket.split();
    let Exchange { sender, receiver, .. } = &mut exchange;
    let inward = async {
        let mut buffer = vec![0; MAX_PAYLOAD];
        loop {
            let read = tokio::select! {
                read = reader.read(&mut buffer) => read,
                () = sender.interrupted() => return Ok(()),
            };
            match read? {
                0 => return sender.message(&Input::End).await.or(Ok(())),
                length => drop(sender.data(&buffer[..length]).await),
            }
        }
    };
    let outward = async {
        while let Ok(Packet::Data(bytes)) = receiver.next().await {
            writer.write_all(&bytes).await?;
        }
        writer.shutdown().await
    };
    // Each direction may end alone, but an error on the client's socket ends both.
    let _ = tokio::try_join!(inward, outward);
    Ok(())
}
