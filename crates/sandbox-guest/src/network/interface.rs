//! Listening for allowed names in a network namespace of the gate's own, so that the sandbox keeps all of its ports.
//!
//! The native runtime makes that namespace, routes [`GATE_NETWORK`] to it, and hands over some of its sockets.
//! Each takes one port on every address, and the address that a connection went to tells its name.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use sandbox_protocol::gate::{GATE_NETWORK, GATE_SOCKETS, SOCKETS_GREETING};
use tokio::io::Interest;
use tokio::net::{TcpListener, UnixStream};
use tokio::time::Instant;

use super::listeners::{MAX_NAMES, USUAL_PORTS, address_for};

#[derive(Default)]
pub struct Interface {
    /// The sockets that have no port yet.
    spare: RefCell<Vec<OwnedFd>>,
    ports: RefCell<BTreeSet<u16>>,
    names: RefCell<HashMap<Ipv4Addr, (String, Instant)>>,
}

impl Interface {
    /// Takes the sockets, if this is the stream that hands them over. False, with nothing read, for any other.
    pub async fn take_sockets(&self, stream: &UnixStream) -> bool {
        let mut start = [0; SOCKETS_GREETING.len()];
        let peek = || Ok(net::recv(stream, &mut start, RecvFlags::PEEK)?);
        if stream.async_io(Interest::READABLE, peek).await.is_err() || start != SOCKETS_GREETING {
            return false;
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(GATE_SOCKETS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut start)];
        if net::recvmsg(stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC).is_ok()
            && let Some(RecvAncillaryMessage::ScmRights(sockets)) = control.drain().next()
        {
            self.spare.borrow_mut().extend(sockets);
        }
        true
    }

    /// Gives `host` an address, with listeners on its allowed `ports`. `None` if the sockets are not enough for that.
    pub fn open(
        &self,
        host: &str,
        ports: &[u16],
        accept: impl Fn(TcpListener, u16),
    ) -> Option<Ipv4Addr> {
        let (mut spare, mut open) = (self.spare.borrow_mut(), self.ports.borrow_mut());
        let wanted = BTreeSet::from_iter(ports.iter().chain(&USUAL_PORTS).copied());
        let missing = &wanted - &open;
        if missing.len() > spare.len() {
            return None;
        }
        for port in missing {
            accept(listen(spare.pop()?, port).ok()?, port);
            open.insert(port);
        }
        let mut names = self.names.borrow_mut();
        let is_taken = |address| names.get(&address).is_some_and(|(name, _)| name != host);
        let [a, b, ..] = GATE_NETWORK.0.octets();
        let place = |hash: &[u8]| Ipv4Addr::new(a, b + hash[0] % 2, hash[1], 1 + hash[2] % 254);
        let address = address_for(host, place, is_taken);
        names.insert(address, (host.into(), Instant::now()));
        if names.len() > 4 * MAX_NAMES {
            let oldest = names.values().map(|(_, used)| *used).min();
            names.retain(|_, (_, used)| Some(*used) != oldest);
        }
        Some(address)
    }

    pub fn name_at(&self, address: Ipv4Addr) -> Option<String> {
        let mut names = self.names.borrow_mut();
        let (name, used) = names.get_mut(&address)?;
        *used = Instant::now();
        Some(name.clone())
    }
}

fn listen(socket: OwnedFd, port: u16) -> io::Result<TcpListener> {
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))?;
    net::listen(&socket, 1024)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    TcpListener::from_std(socket.into())
}
