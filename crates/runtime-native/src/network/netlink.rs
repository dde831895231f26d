//! The five messages of rtnetlink(7) that a veth pair needs. A library for all of it would lengthen the start of every call.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, SendFlags};

pub const LOOPBACK: Interface = Interface(1);
/// Above the numbers of the tunnels that some kernels put into each new namespace.
const FIRST_INDEX: u32 = 1000;
const VETH_INFO_PEER: u16 = 1;
const MTU: u32 = 65_520;
/// Both ends have this address, and so need no ARP, whose table all of a host's namespaces share.
const HARDWARE_ADDRESS: [u8; 6] = [0x02, 0, 0, 0, 0, 1];
const CREATE: i32 = libc::NLM_F_CREATE | libc::NLM_F_EXCL;

/// An interface, by its index. We choose that, so that it never has to be looked up.
#[derive(Clone, Copy)]
pub struct Interface(u32);

impl Interface {
    /// The one that is called `ethN`.
    pub fn eth(number: usize) -> Self {
        Self(FIRST_INDEX + number as u32)
    }

    /// Its `ifinfomsg`, which sets these flags.
    fn header(self, flags: i32) -> Vec<u8> {
        [0, self.0, flags as u32, flags as u32].map(u32::to_ne_bytes).concat()
    }

    fn description(self) -> Vec<u8> {
        let name = format!("eth{}\0", self.0 - FIRST_INDEX);
        let attributes = [
            attribute(libc::IFLA_IFNAME, name.as_bytes()),
            attribute(libc::IFLA_MTU, &MTU.to_ne_bytes()),
            attribute(libc::IFLA_ADDRESS, &HARDWARE_ADDRESS),
        ];
        [self.header(libc::IFF_NOARP), attributes.concat()].concat()
    }
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + value.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub struct Netlink(pub OwnedFd);

impl Netlink {
    /// Makes a veth pair, with `own` here and `other` in the namespace `there`.
    pub fn add_pair(
        &self,
        own: Interface,
        other: Interface,
        there: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let peer = [
            other.description(),
            attribute(libc::IFLA_NET_NS_FD, &there.as_raw_fd().to_ne_bytes()),
        ];
        let data = attribute(libc::IFLA_INFO_DATA, &attribute(VETH_INFO_PEER, &peer.concat()));
        let kind = attribute(
            libc::IFLA_LINKINFO,
            &[attribute(libc::IFLA_INFO_KIND, b"veth"), data].concat(),
        );
        self.request(libc::RTM_NEWLINK, CREATE, &[own.description(), kind].concat())
    }

    /// Brings an interface up. False if there is no such interface.
    pub fn bring_up(&self, interface: Interface) -> io::Result<bool> {
        is_there(self.request(libc::RTM_SETLINK, 0, &interface.header(libc::IFF_UP)))
    }

    /// Deletes an interface and its other end, unless they are gone.
    pub fn delete(&self, interface: Interface) -> io::Result<()> {
        is_there(self.request(libc::RTM_DELLINK, 0, &interface.header(0))).map(drop)
    }

    /// Gives an interface the address `own`, and routes `peers`, a network with the length of its prefix, through it.
    pub fn set_address(
        &self,
        interface: Interface,
        own: Ipv4Addr,
        peers: (Ipv4Addr, u8),
    ) -> io::Result<()> {
        let header = [[libc::AF_INET as u8, peers.1, 0, 0], interface.0.to_ne_bytes()].concat();
        let body = [
            header,
            attribute(libc::IFA_LOCAL, &own.octets()),
            attribute(libc::IFA_ADDRESS, &peers.0.octets()),
        ];
        self.request(libc::RTM_NEWADDR, libc::NLM_F_CREATE | libc::NLM_F_REPLACE, &body.concat())
    }

    pub fn add_route(
        &self,
        (network, prefix): (Ipv4Addr, u8),
        gateway: Ipv4Addr,
    ) -> io::Result<()> {
        let kind =
            [libc::RT_TABLE_MAIN, libc::RTPROT_BOOT, libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST];
        let header = [[libc::AF_INET as u8, prefix, 0, 0], kind, [0; 4]].concat();
        let body = [
            header,
            attribute(libc::RTA_DST, &network.octets()),
            attribute(libc::RTA_GATEWAY, &gateway.octets()),
        ];
        self.request(libc::RTM_NEWROUTE, CREATE, &body.concat())
    }

    /// Sends one message, and reads its acknowledgement.
    fn request(&self, kind: u16, flags: i32, body: &[u8]) -> io::Result<()> {
        let length = (16 + body.len() as u32).to_ne_bytes();
        let flags = ((flags | libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes();
        let message = [&length[..], &kind.to_ne_bytes(), &flags, &[0; 8], body].concat();
        // With the kernel named as its receiver, a message has our rights, which reach every sandbox of ours.
        // Otherwise it has only those of the helper that opened the socket, inside one.
        rustix::net::sendto(&self.0, &message, SendFlags::empty(), &SocketAddrNetlink::new(0, 0))?;
        let mut answer = [0; 20];
        rustix::io::retry_on_intr(|| rustix::net::recv(&self.0, &mut answer, RecvFlags::empty()))?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            negated => Err(io::Error::from_raw_os_error(-negated)),
        }
    }
}

fn is_there(result: io::Result<()>) -> io::Result<bool> {
    match result {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(false),
        result => result.map(|()| true),
    }
}
