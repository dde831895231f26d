//! Carrying a program's connection to the gate, on a channel of its own.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use sandbox_protocol::Share;
use sandbox_protocol::gate::{ConnectionEnd, GateRequest, Traffic, carry};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::state::Network;
use crate::best_effort::best_effort;

/// Serves a listener for `host`. With none, it is on the gate's own interface, where each connection's address tells its host.
pub async fn accept(network: Rc<Network>, listener: TcpListener, host: Option<String>, port: u16) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of descriptors, most likely, until some connection ends.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let by_address = || match socket.local_addr() {
            Ok(SocketAddr::V4(local)) => network.interface.name_at(*local.ip()),
            _ => None,
        };
        let Some(host) = host.clone().or_else(by_address) else { continue };
        network.listeners.note_connection(&host, port, network.clients.any_caches_addresses());
        // Further connections wait in the listener's queue.
        let Ok(permit) = network.connections.clone().acquire_owned().await else { return };
        let network = network.clone();
        spawn_local(async move {
            forward_to_gate(&network, socket, &host, port).await;
            drop(permit);
        });
    }
}

async fn forward_to_gate(network: &Network, mut socket: TcpStream, host: &str, port: u16) {
    let refusals = &network.refusals;
    best_effort(socket.set_nodelay(true));
    if let Some(link) = network.gate() {
        let mut channel = link.open(Share::Connections).await;
        best_effort(
            channel.sender.message(&GateRequest::Connect { name: host.into(), port }).await,
        );
        let (reader, writer) = socket.split();
        match carry(&mut channel, reader, writer, &Traffic::default()).await {
            ConnectionEnd::Whole => return,
            ConnectionEnd::Cut(None) if link.failure().is_none() => {}
            ConnectionEnd::Cut(answer) => refusals.note(host, Some(port), answer),
        }
    } else {
        refusals.note(host, Some(port), None);
    }
    // A reset, so that a download that was cut does not look whole.
    let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
}
