//! Joining a channel to a port on the sandbox's own loopback.

use std::net::{Ipv4Addr, Ipv6Addr};

use sandbox_protocol::{Channel, Failure, MAX_PAYLOAD, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::best_effort::best_effort;
use crate::guest::Guest;
use crate::process::stream::read_input;

pub async fn serve(guest: &Guest, port: u16, channel: Channel) {
    let Channel { sender, mut receiver } = channel;
    let _permit = tokio::select! {
        permit = guest.connections.acquire() => permit,
        () = sender.interrupted() => return,
    };
    let mut socket = match connect(port).await {
        Ok(socket) => socket,
        Err(error) => {
            let failure = Failure::io(format_args!("port {port} in the sandbox"), error);
            return best_effort(sender.message(&Reply::Failed(failure)).await);
        }
    };
    best_effort(socket.set_nodelay(true));
    best_effort(sender.message(&Reply::Connected).await);
    let (mut reader, mut writer) = socket.split();
    let inward = async {
        if read_input(&mut receiver, async |bytes| writer.write_all(bytes).await).await {
            best_effort(writer.shutdown().await);
        }
    };
    let outward = async {
        let mut buffer = vec![0; MAX_PAYLOAD];
        loop {
            let read = tokio::select! {
                read = reader.read(&mut buffer) => read,
                () = sender.interrupted() => return,
            };
            match read {
                Ok(length @ 1..) if sender.data(&buffer[..length]).await.is_ok() => {}
                _ => return best_effort(sender.message(&Reply::Done).await),
            }
        }
    };
    tokio::join!(inward, outward);
}

/// Tries IPv4 and then IPv6. The error is the first one's.
async fn connect(port: u16) -> std::io::Result<TcpStream> {
    match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Err(error) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await.or(Err(error)),
        connected => connected,
    }
}
