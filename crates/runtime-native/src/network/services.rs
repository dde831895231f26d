//! Joining a task's services: each two that share a network get a veth pair.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;

use async_trait::async_trait;
use sandbox_domain::ports::{Addresses, Member, Networks};
use sandbox_domain::{Error, ErrorKind, Result};

use super::namespace::Namespace;
use super::netlink::Interface;
use crate::errors::gone;
use crate::native::{Native, blocking};

/// A service has one address, on all of its networks. It follows from its position in the task.
fn address(position: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 253, 0, 2 + position as u8)
}

#[async_trait]
impl Networks for Native {
    async fn join(&self, members: &[Member]) -> Result<Vec<Addresses>> {
        let is_on =
            |member: &Member, name: &str| member.networks.iter().any(|it| it.network == name);
        let shares = |(a, b): &(usize, usize)| {
            members[*a].networks.iter().any(|it| is_on(&members[*b], &it.network))
        };
        let pairs = (0..members.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let pairs: Vec<_> = pairs.filter(shares).collect();
        let is_paired = |position| pairs.iter().any(|(a, b)| [*a, *b].contains(&position));
        let (mut dirs, mut addresses) = (Vec::new(), Vec::new());
        for (position, member) in members.iter().enumerate() {
            let networks = member.networks.iter().filter(|_| is_paired(position));
            addresses.push(networks.map(|it| (it.network.clone(), address(position))).collect());
            // One that shares no network may be on the host's, which is not ours to enter.
            dirs.push(
                is_paired(position)
                    .then(|| self.find(&member.id)?.ok_or_else(|| gone(&self.root)))
                    .transpose()?,
            );
        }
        let connect = move || {
            let namespaces = dirs.iter().map(|dir| dir.as_ref().map(Namespace::of).transpose());
            let namespaces = namespaces.collect::<io::Result<Vec<_>>>()?;
            let end = |position: usize| Some((position, namespaces[position].as_ref()?));
            pairs
                .into_iter()
                .filter_map(|(a, b)| end(a).zip(end(b)))
                .try_for_each(|(a, b)| pair(a, b))
        };
        let failed = |error: io::Error| {
            let message = format!("cannot join the services' networks: {error}");
            Error::new(
                ErrorKind::StartFailed,
                message,
                "the kernel needs its veth driver; or use {set runtime=api}",
            )
        };
        blocking(move || connect().map_err(failed)).await.map(|()| addresses)
    }
}

/// Joins two services, each given with its position, unless they are joined.
fn pair(a: (usize, &Namespace), b: (usize, &Namespace)) -> io::Result<()> {
    let to = |(position, _): (usize, &Namespace)| Interface::eth(1 + position);
    let ends = [(a, b), (b, a)];
    if !(a.1.netlink.bring_up(to(b))? && b.1.netlink.bring_up(to(a))?) {
        // One end may still lead to a sandbox that has just ended.
        ends.iter().try_for_each(|(own, other)| own.1.netlink.delete(to(*other)))?;
        a.1.netlink.add_pair(to(b), to(a), b.1.file.as_fd())?;
    }
    for (own, other) in ends {
        own.1.netlink.bring_up(to(other))?;
        own.1.netlink.set_address(to(other), address(own.0), (address(other.0), 32))?;
    }
    Ok(())
}
