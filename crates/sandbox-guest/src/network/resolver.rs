//! Answering the sandbox's lookups.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::rc::Rc;

use rustix::net::sockopt::{set_socket_recv_buffer_size, set_socket_reuseaddr};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use sandbox_protocol::Share;
use sandbox_protocol::gate::{GateReply, GateRequest};
use tokio::net::UdpSocket;
use tokio::task::spawn_local;

use super::connections::accept;
use super::dns::{LookupResult, Question};
use super::state::Network;
use crate::best_effort::best_effort;
use crate::process::tree;
use crate::storage::state_files;

/// So many questions may wait. Further ones are dropped, and their programs ask again.
const MAX_WAITING: usize = 4096;

/// Starts the name server, unless it runs, and gives its socket. Until [`reserve_port`], a command's own server may take over.
pub fn ensure_started(network: &Rc<Network>) -> io::Result<&UdpSocket> {
    if let Some(socket) = network.name_server.get() {
        return Ok(socket);
    }
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::INET, SocketType::DGRAM, flags, None)?;
    set_socket_reuseaddr(&socket, true)?;
    // Room for a burst of questions, as far as the kernel grants it.
    best_effort(set_socket_recv_buffer_size(&socket, 4 << 20));
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 53))?;
    let socket = Rc::new(UdpSocket::from_std(socket.into())?);
    spawn_local(serve(network.clone(), socket.clone()));
    Ok(network.name_server.get_or_init(|| socket))
}

async fn serve(network: Rc<Network>, socket: Rc<UdpSocket>) {
    let mut buffer = [0; 512];
    loop {
        let Ok((length, asker)) = socket.recv_from(&mut buffer).await else { continue };
        // Another service has a name server of its own.
        if Rc::strong_count(&socket) > MAX_WAITING || !asker.ip().is_loopback() {
            continue;
        }
        let (socket, network, packet) =
            (socket.clone(), network.clone(), buffer[..length].to_vec());
        spawn_local(async move {
            let Some(question) = Question::read(&packet) else { return };
            let found = if question.is_for_an_address() {
                look_up(&network, &question.name).await
            } else {
                if let Some(kind) = question.unserved_kind().filter(|_| !is_routine(&question.name))
                {
                    let reason = serde_json::json!({ "why": "record_type", "detail": kind });
                    network.refusals.note(
                        &question.name,
                        None,
                        Some(GateReply::Refused { reason }),
                    );
                }
                LookupResult::Nothing
            };
            // A program that gets no answer asks again.
            let _ = socket.send_to(&question.answer(found), asker).await;
            if matches!(found, LookupResult::Address(address) if address.is_loopback()) {
                network.clients.note_lookup();
                network.clients.watch(&network.listeners).await;
            }
        });
    }
}

/// Whether it is a lookup that gRPC or apt makes before each connection, and does well without.
fn is_routine(name: &str) -> bool {
    let is_apt = |pid| {
        std::fs::read_to_string(format!("/proc/{pid}/comm"))
            .is_ok_and(|program| ["http", "https"].contains(&program.trim()))
    };
    match name.split('.').next() {
        Some("_grpclb" | "_grpc_config") => true,
        Some("_http" | "_https") => tree::all().into_iter().any(is_apt),
        _ => false,
    }
}

/// Keeps commands off the port, since answers now lead to the gate.
pub fn reserve_port(socket: &UdpSocket) -> io::Result<()> {
    Ok(set_socket_reuseaddr(socket, false)?)
}

/// The first server in /etc/resolv.conf, if that is another. The file may be the user's own, so it is never written.
pub fn other_name_server() -> Option<String> {
    let text = String::from_utf8(state_files::read("/etc/resolv.conf".as_ref()).ok()?).ok()?;
    let first = text.lines().find_map(|line| line.strip_prefix("nameserver"))?.trim();
    (first != Ipv4Addr::LOCALHOST.to_string()).then(|| first.into())
}

async fn look_up(network: &Rc<Network>, name: &str) -> LookupResult {
    let known =
        network.hosts.borrow().iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).cloned();
    if let Some((_, IpAddr::V4(address))) = known {
        return LookupResult::Address(address);
    }
    // No rule is for these, so that a lookup of one is worth no notice.
    let own = rustix::system::uname();
    if name.rsplit('.').next() == Some("localhost")
        || own.nodename().to_bytes().eq_ignore_ascii_case(name.as_bytes())
    {
        return LookupResult::NoSuchName;
    }
    let generation = network.listeners.generation();
    let ask = async {
        if network.link.borrow().is_none() {
            return Some(GateReply::Refused { reason: serde_json::json!({ "why": "offline" }) });
        }
        let link = network.gate()?;
        if let Some(ports) = network.listeners.ports_of(name) {
            return Some(GateReply::Ports { ports });
        }
        let mut channel = link.open(Share::Greetings).await;
        channel.sender.message(&GateRequest::Lookup { name: name.into() }).await.ok()?;
        channel.receiver.message().await.ok()
    };
    match ask.await {
        Some(GateReply::Ports { ports }) => {
            let serve =
                |listener, host, port| spawn_local(accept(network.clone(), listener, host, port));
            let for_all_names = |listener, port| drop(serve(listener, None, port));
            if let Some(address) = network.interface.open(name, &ports, for_all_names) {
                return LookupResult::Address(address);
            }
            let for_this_name = |listener, port| serve(listener, Some(name.into()), port);
            network.listeners.open(name, ports, generation, &network.refusals, for_this_name)
        }
        answer => {
            network.refusals.note(name, None, answer);
            LookupResult::NoSuchName
        }
    }
}
