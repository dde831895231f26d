//! Joining a channel to a port on the sandbox's own loopback.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use sandbox_protocol::{Channel, Failure, MAX_PAYLOAD, Reply};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::guest::Guest;
use crate::process::stream::read_input;

pub async fn serve(guest: &Guest, port: u16, channel: Channel) {
    let Channel { sender, mut receiver } = channel;
    let _permit = tokio::select! {
        permit = guest.connections.acquire() => permit,
        () = sender.interrupted() => return,
    };
    let mut socket = match TcpStream::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await {
        Ok(socket) => socket,
        Err(error) => match TcpStream::connect(SocketAddr::from((Ipv6Addr::LOCALHOST, port))).await
        {
            Ok(socket) => socket,
            Err(_) => {
                return drop(
                    sender
                        .message(&Reply::Failed(Failure::io(
                            format_args!("port {port} in the sandbox"),
                            error,
                        )))
                        .await,
                );
            }
        },
    };
    let _ = socket.set_nodelay(true);
    let _ = sender.message(&Reply::Connected).await;
    let (mut reader, mut writer) = socket.split();
    let inward = async {
        if read_input(&mut receiver, async |bytes| writer.write_all(bytes).await).await {
            let _ = writer.shutdown().await;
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
                _ => return drop(sender.message(&Reply::Done).await),
            }
        }
    };
    tokio::join!(inward, outward);
}
