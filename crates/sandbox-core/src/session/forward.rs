//! Serving a sandbox's port on the host's loopback.

use core::net::SocketAddr;
use std::time::Duration;

use sandbox_domain::ports::{Listener, Stream};
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_protocol::{Input, MAX_PAYLOAD, Packet, Reply, Request, Share};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::exchange::{Exchange, expect_reply};
use super::sandbox::Sandbox;

/// How many connections are served at once. Further ones wait in the listener's queue, which is as long again.
const MAX_CONNECTIONS: usize = Share::Connections.size();

/// A port that is being forwarded. Dropping it closes the listener and its connections.
#[derive(Debug)]
pub struct Forward {
    address: SocketAddr,
    ending: watch::Receiver<Option<Error>>,
    serving: JoinSet<()>,
}

impl Forward {
    /// Where it listens, always on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// As dropping it, but the port is free once this returns.
    #[doc(hidden)]
    pub async fn close(mut self) {
        self.serving.shutdown().await;
    }

    /// Waits until it stops listening, and says why: a connection found that the task had been removed.
    pub async fn ended(&self) -> Error {
        let mut ending = self.ending.clone();
        let seen = ending.wait_for(Option::is_some).await.ok().and_then(|error| error.clone());
        seen.unwrap_or_else(|| {
            Error::invalid("the forward's runtime has shut down", "forward the port again")
        })
    }
}

impl Sandbox {
    /// Serves the sandbox's `port` at `local` on the host's loopback, also with the network off.
    /// A `local` of 0 takes any free port.
    pub async fn forward(&self, local: u16, port: u16) -> Result<Forward> {
        let failed = |error: std::io::Error| {
            let message = format!("cannot listen on 127.0.0.1:{local}: {error}");
            Error::invalid(message, "give another local port, or 0 for any free one")
                .caused_by(error)
        };
        if port == 0 {
            let hint = "give the port that it listens on in the sandbox";
            return Err(Error::invalid("0 is not a port that a server can have", hint));
        }
        let listener = self.context().host.listen(local, MAX_CONNECTIONS as u32).map_err(failed)?;
        let address = listener.address().map_err(failed)?;
        let mut serving = JoinSet::new();
        let (sandbox, (end, ending)) = (self.clone(), watch::channel(None));
        serving.spawn(async move { drop(end.send(Some(accept(sandbox, listener, port).await))) });
        Ok(Forward { address, ending, serving })
    }

    /// Opens one connection to the sandbox's `port`, also with the network off. It is `not_found` if nothing listens there.
    pub async fn connect(
        &self,
        port: u16,
    ) -> Result<impl AsyncRead + AsyncWrite + Unpin + Send + use<>> {
        let mut exchange = self.exchange(Request::Connect { port }, &[]).await?;
        expect_reply!(exchange, Reply::Connected => ())?;
        let (near, far) = tokio::io::duplex(MAX_PAYLOAD);
        tokio::spawn(pass_on(exchange, far));
        Ok(near)
    }
}

/// Serves connections until the task is removed.
async fn accept(sandbox: Sandbox, listener: Box<dyn Listener>, port: u16) -> Error {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(ended) = connections.join_next() => if let Ok(Some(removed)) = ended { return removed },
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok(socket) => drop(connections.spawn(serve(sandbox.clone(), socket, port))),
                // Out of descriptors, most likely, until some connection ends.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

/// Serves one connection. It returns an error only if the task was removed: any other failure is this connection's alone.
async fn serve(sandbox: Sandbox, socket: Stream, port: u16) -> Option<Error> {
    sandbox.start_jobs_if_set_up().await;
    let joined = match sandbox.exchange(Request::Connect { port }, &[]).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Some(error.within(format_args!(
                "port {port} is no longer forwarded, since the task was removed"
            )));
        }
        Err(error) => Err(error),
        Ok(exchange) => join(exchange, socket).await,
    };
    if let Err(error) = joined {
        tracing::warn!("a forwarded connection failed: {error}");
    }
    None
}

async fn join(mut exchange: Exchange, socket: Stream) -> Result<()> {
    expect_reply!(exchange, Reply::Connected => ())?;
    pass_on(exchange, socket.compat()).await;
    Ok(())
}

async fn pass_on(mut exchange: Exchange, socket: impl AsyncRead + AsyncWrite) {
    let (mut reader, mut writer) = tokio::io::split(socket);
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
}
