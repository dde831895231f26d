//! Which services reach each other and by which names, and the order in which they start.
//!
//! Services that share a network reach each other on any port, but not on each other's loopback. Those of a private
//! sandbox end with it, also if its owner is killed. If a service does not come up, `--service` still enters any but
//! the main one.

use core::net::{IpAddr, Ipv4Addr};
use std::collections::{BTreeMap, BTreeSet};

use super::Compose;
use super::service::{Condition, Service};
use crate::state::identity::{Identity, Label, Labels};
use crate::{Error, Result};

/// One sandbox's place on one network.
#[derive(Debug, Clone, PartialEq)]
pub struct Membership {
    /// The network's name on the engine.
    pub network: String,
    /// Whether it leads nowhere else, not even to the host.
    pub is_internal: bool,
    /// The names by which the others find the sandbox there.
    pub names: Vec<String>,
}

/// What an engine calls a volume of the services whose main sandbox is `group`.
pub fn volume_name(group: &str, name: &str) -> String {
    format!("{group}.{name}")
}

/// The labels of the networks of the services whose main sandbox is `group`.
pub fn network_labels(identity: &Identity, group: &str) -> Labels {
    let mut labels = identity.owner_selector();
    labels.insert(identity.namespace.label(Label::Group), group.into());
    labels
}

impl Compose {
    pub fn own_hostname(&self) -> Option<String> {
        let service = self.own_service().filter(|service| !service.on_host_network)?;
        service
            .hostname
            .clone()
            .or_else(|| self.has_several().then(|| format!("{:.63}", service.name)))
    }

    /// The networks that the sandbox is on, an open one first. `is_open` says whether the task's network is on.
    pub fn own_memberships(&self, group: &str, is_open: bool) -> Vec<Membership> {
        let Some(service) = self.own_service().filter(|_| self.has_several()) else {
            return Vec::new();
        };
        let membership = |(name, aliases): (&String, &Vec<String>)| {
            let is_internal = !is_open || self.internal.contains(name);
            let names = [&service.name].into_iter().chain(&service.hostname).chain(aliases);
            let names = BTreeSet::from_iter(names.filter(|name| *name != "localhost").cloned());
            // One that was made open is never taken for one that is to be closed.
            let network =
                format!("{group}.{name}.{}", if is_internal { "internal" } else { "open" });
            Membership { network, is_internal, names: names.into_iter().collect() }
        };
        let mut memberships: Vec<_> = service.networks.iter().map(membership).collect();
        memberships.sort_by_key(|it| it.is_internal);
        memberships
    }

    /// One membership of each network that any service is on.
    pub fn all_networks(&self, group: &str, is_open: bool) -> Vec<Membership> {
        let of_each = (0..self.services.len())
            .flat_map(|own| Self { own, ..self.clone() }.own_memberships(group, is_open));
        BTreeMap::from_iter(of_each.map(|it| (it.network.clone(), it))).into_values().collect()
    }

    /// The names of the task's volumes on the engine.
    pub fn volume_names(&self, group: &str) -> BTreeSet<String> {
        let volumes = self.services.iter().flat_map(|service| &service.volumes);
        volumes.map(|volume| volume_name(group, &volume.name)).collect()
    }

    /// The services' positions, in waves. Each depends only on those of earlier waves.
    pub fn waves(&self) -> Result<Vec<Vec<usize>>> {
        let (mut waves, mut started) = (Vec::new(), BTreeSet::new());
        while started.len() < self.services.len() {
            let waiting =
                self.services.iter().enumerate().filter(|(_, it)| !started.contains(&it.name));
            let (ready, blocked): (Vec<_>, Vec<_>) = waiting
                .partition(|(_, it)| it.depends_on.keys().all(|name| started.contains(name)));
            if ready.is_empty() {
                let names: Vec<_> =
                    blocked.iter().map(|(_, service)| service.name.as_str()).collect();
                return Err(Error::invalid(
                    format!(
                        "depends_on: it leads in a circle, so these can never start: {}",
                        names.join(", ")
                    ),
                    "break the circle",
                ));
            }
            started.extend(ready.iter().map(|(_, service)| &service.name));
            waves.push(ready.into_iter().map(|(index, _)| index).collect());
        }
        Ok(waves)
    }

    /// How far a service must come before the task is ready: one that another waits out is not asked for its health.
    pub fn final_condition(&self, service: &Service) -> Condition {
        let is_waited_out =
            |other: &Service| other.depends_on.get(&service.name) == Some(&Condition::Completed);
        if self.services.iter().any(is_waited_out) {
            Condition::Completed
        } else {
            Condition::Healthy
        }
    }
}

/// The names that a sandbox on the networks `own` can resolve. `all` has each sandbox's networks, with its addresses there.
pub fn visible_names(
    own: &[Membership],
    all: &[(&[Membership], &BTreeMap<String, Ipv4Addr>)],
) -> Vec<(String, IpAddr)> {
    let mut names = Vec::new();
    for (memberships, addresses) in all {
        let mut seen = BTreeSet::new();
        for shared in
            memberships.iter().filter(|it| own.iter().any(|mine| mine.network == it.network))
        {
            let Some(address) = addresses.get(&shared.network) else { continue };
            let new = shared.names.iter().filter(|name| seen.insert(*name));
            names.extend(new.map(|name| (name.clone(), IpAddr::from(*address))));
        }
    }
    names
}
