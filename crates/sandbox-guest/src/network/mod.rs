//! The sandbox's end of the gate. Nothing here is trusted: the gate checks each connection itself.
//!
//! The guest is the sandbox's name server. It answers an allowed name with a loopback address that
//! stands for it, listens there, and turns each connection into a channel to the gate.

pub mod clients;
pub mod dns;
pub mod listeners;
pub mod refusals;
pub mod resolver;
pub mod trust;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use sandbox_protocol::gate::{MAX_CONNECTIONS, Setup};
use sandbox_protocol::{Channel, Exec, Failure, FailureKind, Link, Reply};
use tokio::net::UdpSocket;
use tokio::sync::{Notify, Semaphore};

use crate::guest::Guest;
use crate::resources::rlimits;
use clients::Clients;
use listeners::Doors;
use refusals::Refusals;
use trust::Trust;

pub struct Network {
    /// To the gate that came last.
    link: RefCell<Option<Link>>,
    replaced: Notify,
    name_server: OnceCell<Rc<UdpSocket>>,
    placeholders: RefCell<Vec<(String, String)>>,
    trust: RefCell<Option<Trust>>,
    doors: Doors,
    clients: Clients,
    connections: Arc<Semaphore>,
    pub refusals: Refusals,
}

impl Network {
    pub fn new() -> Self {
        Self {
            link: RefCell::default(),
            replaced: Notify::new(),
            name_server: OnceCell::new(),
            placeholders: RefCell::default(),
            trust: RefCell::default(),
            doors: Doors::default(),
            clients: Clients::default(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS.min(rlimits::most_connections()))),
            refusals: Refusals::default(),
        }
    }

    fn gate(&self) -> Option<Link> {
        self.link.borrow().clone().filter(|link| link.failure().is_none())
    }

    /// Puts the variables for trust beneath the call's own, and the placeholders beneath the command's.
    pub fn equip(&self, exec: &mut Exec) {
        if let Some(trust) = &*self.trust.borrow() {
            trust.put_back();
            exec.env.0.splice(..0, trust.variables.iter().cloned());
        }
        exec.overrides.0.splice(..0, self.placeholders.borrow().iter().cloned());
    }
}

/// Serves a gate until it goes, or another takes its place. That does not keep the sandbox awake.
pub async fn serve(guest: &Rc<Guest>, link: Link, mut channel: Channel) {
    let network = &guest.network;
    network.replaced.notify_waiters();
    let mut replaced = std::pin::pin!(network.replaced.notified());
    network.link.replace(Some(link));
    loop {
        let setup = tokio::select! {
            setup = channel.receiver.message::<Setup>() => setup,
            () = &mut replaced => return,
        };
        let Ok(setup) = setup else { return network.doors.forget_answers() };
        let reply = set_up(guest, setup).map_or_else(Reply::Failed, |()| Reply::Done);
        let _ = channel.sender.message(&reply).await;
    }
}

/// Starts the name server, unless it runs, and gives its socket.
pub fn answer_lookups(guest: &Rc<Guest>) -> std::io::Result<&UdpSocket> {
    let name_server = &guest.network.name_server;
    if let Some(socket) = name_server.get() {
        return Ok(socket);
    }
    let socket = resolver::start(guest)?;
    Ok(name_server.get_or_init(|| socket))
}

fn set_up(guest: &Rc<Guest>, setup: Setup) -> Result<(), Failure> {
    let network = &guest.network;
    network.doors.forget_answers();
    network.placeholders.replace(setup.placeholders.0);
    let trust = (!setup.roots.is_empty()).then(|| Trust::new(&setup.roots, &guest.env));
    let written = trust.as_ref().map_or(Ok(()), Trust::write);
    network.trust.replace(trust);
    answer_lookups(guest)
        .and_then(resolver::reserve_port)
        .map_err(|error| Failure::io("the name server's port, 53", error))?;
    written.map_err(|error| Failure::io("the certificates to trust", error))?;
    match resolver::rival() {
        None => Ok(()),
        Some(server) => Err(Failure::new(
            FailureKind::Unsupported,
            format!("/etc/resolv.conf names the server {server}, and must name 127.0.0.1"),
        )),
    }
}
