//! Which addresses are public, and the networks that a user opens beside them.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::fmt;
use std::str::FromStr;

use super::hostnames::excerpt;
use crate::{Error, Result};

/// A network in CIDR form, such as `10.0.0.0/8`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subnet {
    start: IpAddr,
    bits: u32,
}

const fn v4([a, b, c, d]: [u8; 4], bits: u32) -> Subnet {
    Subnet { start: IpAddr::V4(Ipv4Addr::new(a, b, c, d)), bits }
}

const fn v6(a: u16, b: u16, bits: u32) -> Subnet {
    Subnet { start: IpAddr::V6(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0)), bits }
}

/// The ranges that IANA reserves, and the one public address at which a cloud serves its own machines.
const SPECIAL: [Subnet; 19] = [
    v4([0, 0, 0, 0], 8),
    v4([10, 0, 0, 0], 8),
    v4([100, 64, 0, 0], 10),
    v4([127, 0, 0, 0], 8),
    v4([168, 63, 129, 16], 32),
    v4([169, 254, 0, 0], 16),
    v4([172, 16, 0, 0], 12),
    v4([192, 0, 0, 0], 24),
    v4([192, 0, 2, 0], 24),
    v4([192, 88, 99, 0], 24),
    v4([192, 168, 0, 0], 16),
    v4([198, 18, 0, 0], 15),
    v4([198, 51, 100, 0], 24),
    v4([203, 0, 113, 0], 24),
    v4([224, 0, 0, 0], 3),
    v6(0x2001, 0, 23),
    v6(0x2001, 0xdb8, 32),
    v6(0x2002, 0, 16),
    v6(0x3fff, 0, 20),
];
/// Global unicast. No other IPv6 address is routed on the internet.
const GLOBAL: Subnet = v6(0x2000, 0, 3);
const NAT64: Subnet = v6(0x64, 0xff9b, 96);

/// The IPv4 address that an IPv4-mapped or NAT64 one leads to. Any other is itself.
pub fn canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(wrapper) if NAT64.contains(address) => {
            Ipv4Addr::from(wrapper.to_bits() as u32).into()
        }
        _ => address.to_canonical(),
    }
}

pub fn is_public(address: IpAddr) -> bool {
    let address = canonical(address);
    (address.is_ipv4() || GLOBAL.contains(address))
        && !SPECIAL.iter().any(|subnet| subnet.contains(address))
}

/// An address's bits, aligned to the left.
fn aligned(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Subnet {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.start.is_ipv4() == address.is_ipv4()
            && (aligned(self.start) ^ aligned(address)).leading_zeros() >= self.bits
    }
}

impl FromStr for Subnet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (start, bits) =
                text.split_once('/').map_or((text, None), |(start, bits)| (start, Some(bits)));
            let start: IpAddr = start.parse().ok()?;
            let all = if start.is_ipv4() { 32 } else { 128 };
            let bits = bits.map_or(Some(all), |bits| bits.parse().ok())?;
            (bits <= all).then_some(Self { start, bits })
        };
        parse().ok_or_else(|| {
            let message = format!("{:?} is not a network", excerpt(text));
            Error::invalid(message, "write one such as 10.0.0.0/8, or a single address")
        })
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.start, self.bits)
    }
}
