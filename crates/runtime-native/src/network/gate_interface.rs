//! A network namespace for the guest's listeners, so that the gate takes no port from the sandbox.

use std::io::{self, IoSlice, Read};
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use sandbox_protocol::gate::{GATE_NETWORK, GATE_SOCKETS, SOCKETS_GREETING};

use super::namespace::Namespace;
use super::netlink::{Interface, LOOPBACK};
use crate::sandbox_dir::SandboxDir;

const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 254, 0, 1);
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 254, 0, 2);
const GUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Makes it, and hands its sockets to the guest. If that does not take them, the namespace goes, and the interface with it.
pub fn add(sandbox: &SandboxDir) -> io::Result<()> {
    let (inside, interface) = (Namespace::of(sandbox)?, Interface::eth(0));
    if inside.netlink.bring_up(interface)? {
        return Ok(());
    }
    let (outside, sockets) = Namespace::beside(sandbox, GATE_SOCKETS)?;
    inside.netlink.add_pair(interface, interface, outside.file.as_fd())?;
    for (end, own, peer) in [(&inside, OWN_ADDRESS, GATEWAY), (&outside, GATEWAY, OWN_ADDRESS)] {
        end.netlink.bring_up(interface)?;
        end.netlink.set_address(interface, own, (peer, 32))?;
    }
    // On the loopback, every address of a network is the namespace's own.
    outside.netlink.bring_up(LOOPBACK)?;
    outside.netlink.set_address(LOOPBACK, GATE_NETWORK.0, GATE_NETWORK)?;
    inside.netlink.add_route(GATE_NETWORK, GATEWAY)?;

    let mut guest = UnixStream::connect(sandbox.socket())?;
    let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(GATE_SOCKETS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    rustix::net::sendmsg(
        &guest,
        &[IoSlice::new(&SOCKETS_GREETING)],
        &mut control,
        SendFlags::NOSIGNAL,
    )?;
    guest.shutdown(std::net::Shutdown::Write)?;
    guest.set_read_timeout(Some(GUEST_TIMEOUT))?;
    // It closes the stream once it has them.
    guest.read(&mut [0]).map(drop)
}
