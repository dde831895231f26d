//! The loopback addresses that stand for names, and the listeners on them.
//!
//! While the guest listens on a port, no command can bind that port on all addresses. So the
//! listeners that a command is apt to mind are *temporary*: they last only while a client may need them.
//! A command's server that has the port first would answer for the name, so the name then gets no address.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use sandbox_protocol::gate::GateReply;
use sha1::{Digest, Sha1};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::dns::LookupResult;
use super::refusals::Refusals;
use crate::resources::rlimits;

/// Beyond these, the name that has gone unused the longest loses its address.
pub const MAX_NAMES: usize = 4096;
/// These are listened on for every allowed name, so that a refusal on them can be reported.
pub const USUAL_PORTS: [u16; 3] = [22, 80, 443];
/// How long an unused name keeps its temporary listeners: longer than curl and Java cache an address.
const UNUSED_TIMEOUT: Duration = Duration::from_secs(75);

#[derive(Default)]
pub struct NameListeners {
    names: RefCell<HashMap<String, ResolvedName>>,
    /// Grows whenever the gate's answers may have changed.
    generation: Cell<u64>,
}

struct ResolvedName {
    address: Ipv4Addr,
    /// The allowed ports, as the gate gave them in `generation`.
    ports: Vec<u16>,
    generation: u64,
    used: Instant,
    /// The lookups that no connection has followed yet.
    expected: u32,
    listeners: HashMap<u16, PortListener>,
}

struct PortListener {
    is_temporary: bool,
    has_served: bool,
    accepting: JoinHandle<()>,
}

impl Drop for PortListener {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

impl NameListeners {
    pub fn generation(&self) -> u64 {
        self.generation.get()
    }

    pub fn forget_answers(&self) {
        self.generation.set(self.generation.get() + 1);
    }

    /// The allowed ports of a name, if the gate's last answer for it still holds.
    pub fn ports_of(&self, name: &str) -> Option<Vec<u16>> {
        let names = self.names.borrow();
        names
            .get(name)
            .filter(|name| name.generation == self.generation())
            .map(|name| name.ports.clone())
    }

    /// Listens for `host`, which is allowed on `ports`, and gives the answer to its lookup. `accept` serves each new listener.
    pub fn open(
        &self,
        host: &str,
        ports: Vec<u16>,
        generation: u64,
        refusals: &Refusals,
        accept: impl Fn(TcpListener, u16) -> JoinHandle<()>,
    ) -> LookupResult {
        let mut names = self.names.borrow_mut();
        let mut name = names.remove(host).unwrap_or_else(|| ResolvedName {
            address: address_for(host, on_loopback, |address| {
                names.values().any(|name| name.address == address)
            }),
            ports: Vec::new(),
            generation,
            used: Instant::now(),
            expected: 0,
            listeners: HashMap::new(),
        });
        name.listeners.retain(|port, _| ports.contains(port) || USUAL_PORTS.contains(port));
        let were_open: Vec<u16> = name.listeners.keys().copied().collect();
        let mut taken = None;
        for &port in ports.iter().chain(&USUAL_PORTS) {
            let is_temporary = port == 80 || !ports.contains(&port);
            if let Some(listener) = name.listeners.get_mut(&port) {
                listener.is_temporary = is_temporary;
                continue;
            }
            match listen(name.address, port) {
                Ok(listener) => {
                    let accepting = accept(listener, port);
                    name.listeners
                        .insert(port, PortListener { is_temporary, has_served: false, accepting });
                }
                Err(_) if !ports.contains(&port) => {}
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => taken = Some(port),
                Err(error) => refusals.note_port(port, &error),
            }
        }
        if let Some(port) = taken {
            refusals.note(host, Some(port), Some(port_is_taken(port)));
            // No client will come to the listeners that have just been opened.
            name.listeners.retain(|port, _| were_open.contains(port));
            if !name.listeners.is_empty() {
                names.insert(host.into(), ResolvedName { ports, generation, ..name });
            }
            return LookupResult::NoSuchName;
        }
        // Each name may have three listeners, and connections need descriptors too.
        let max_names = MAX_NAMES.min(rlimits::max_connections() / 6);
        if names.len() >= max_names {
            let oldest = names.values().map(|name| name.used).min();
            for (host, name) in names.extract_if(|_, name| Some(name.used) == oldest) {
                if name.expected > 0 {
                    let detail = format!(
                        "it lost its address, since over {max_names} names were in use at once"
                    );
                    refusals.note(&host, None, Some(failed(detail)));
                }
            }
        }
        let (address, expected) = (name.address, name.expected.saturating_add(1));
        names.insert(
            host.into(),
            ResolvedName { ports, generation, used: Instant::now(), expected, ..name },
        );
        LookupResult::Address(address)
    }

    /// Closes the temporary listeners that no client can need any more. True if any is left.
    pub fn close_temporary(&self, has_clients: bool) -> bool {
        let mut any_is_left = false;
        for name in self.names.borrow_mut().values_mut() {
            if !has_clients || name.used.elapsed() > UNUSED_TIMEOUT {
                name.expected = 0;
                name.listeners.retain(|_, listener| !listener.is_temporary);
            }
            any_is_left |= name.listeners.values().any(|listener| listener.is_temporary);
        }
        any_is_left
    }

    /// Records a connection. Once every client has come, the temporary listeners that none used are closed.
    pub fn note_connection(&self, name: &str, port: u16, may_come_again: bool) {
        if let Some(name) = self.names.borrow_mut().get_mut(name) {
            (name.used, name.expected) = (Instant::now(), name.expected.saturating_sub(1));
            name.listeners.entry(port).and_modify(|listener| listener.has_served = true);
            if name.expected == 0 && !may_come_again {
                name.listeners.retain(|_, listener| listener.has_served || !listener.is_temporary);
            }
        }
    }
}

/// The refusal for a port that a command's server has.
fn port_is_taken(port: u16) -> GateReply {
    let detail = format!(
        "a server in the sandbox listens on port {port} of every address, and would answer in its place, so its name was not resolved; \
         bind that server to 127.0.0.1 or another port, or allow only the host's other ports, as NAME:PORT"
    );
    failed(detail)
}

/// A refusal in the form in which the gate reports a failed connection.
fn failed(detail: String) -> GateReply {
    GateReply::Refused { reason: serde_json::json!({ "why": "failed", "detail": detail }) }
}

/// Programs use the start of 127/8 for themselves, and some take .0 and .255 for no host.
fn on_loopback(hash: &[u8]) -> Ipv4Addr {
    Ipv4Addr::new(127, 16 + hash[0] % 239, hash[1], 1 + hash[2] % 254)
}

/// Derives an address from the name, so that an address that was kept across a restart means the same host.
pub fn address_for(
    host: &str,
    place: impl Fn(&[u8]) -> Ipv4Addr,
    is_taken: impl Fn(Ipv4Addr) -> bool,
) -> Ipv4Addr {
    let mut hash = Sha1::digest(host);
    loop {
        let address = place(&hash);
        if !is_taken(address) {
            return address;
        }
        hash = Sha1::digest(hash);
    }
}

fn listen(address: Ipv4Addr, port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((address, port).into())?;
    socket.listen(1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_same_address_in_every_boot_unless_another_has_that() {
        let usual = address_for("example.com", on_loopback, |_| false);
        assert_eq!(usual, Ipv4Addr::new(127, 28, 170, 243));
        let other = address_for("example.com", on_loopback, |address| address == usual);
        assert!(other != usual && other.is_loopback());
    }
}
