//! Which limits a sandbox gets, and what happens to one that its runtime cannot enforce.

use serde::{Deserialize, Serialize};

use crate::capabilities::{Capabilities, Traits};
use crate::settings::{Choices, Effective, Given, Network, Runtime};
use crate::units::{ByteSize, Cpus};
use crate::{Error, Result};

/// `None` is no limit. There is never any swap beyond `memory`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub cpus: Option<Cpus>,
    pub memory: Option<ByteSize>,
    pub pids: Option<u32>,
    pub disk: Option<ByteSize>,
}

impl Limits {
    pub fn wanted(settings: &Effective) -> Self {
        Self {
            cpus: Some(settings.cpus).filter(|cpus| cpus.0 > 0),
            memory: Some(settings.memory).filter(|size| size.0 > 0),
            pids: Some(settings.pids).filter(|pids| *pids > 0),
            disk: Some(settings.disk).filter(|size| size.0 > 0),
        }
    }

    /// The limits that are set, as the settings that they come from.
    pub fn as_settings(&self) -> Given {
        let Self { cpus, memory, pids, disk } = self.clone();
        Given { cpus, memory, pids, disk, ..Given::default() }
    }
}

/// The limits to apply, and the keys of those that had to be left out.
pub fn enforce(
    choices: &Choices,
    settings: &Effective,
    runtime: &Capabilities,
) -> Result<(Limits, Vec<&'static str>)> {
    let wanted = Limits::wanted(settings);
    let limits = Limits {
        // Engines refuse more CPUs than they have, though all that they have is within the limit.
        cpus: wanted
            .cpus
            .filter(|_| runtime.enforces.cpus)
            .map(|cpus| runtime.most_cpus.map_or(cpus, |most| cpus.min(most))),
        memory: wanted.memory.filter(|_| runtime.enforces.memory),
        pids: wanted.pids.filter(|_| runtime.enforces.pids),
        disk: wanted.disk.filter(|_| runtime.enforces.disk),
    };
    let applied = limits.as_settings();
    let differing = wanted.as_settings().differing(&applied).into_iter().map(|setting| setting.key);
    let unenforced: Vec<_> = differing.filter(|key| !applied.has(key)).collect();
    match unenforced.iter().find(|key| is_required(key, choices, settings.allow_unenforced)) {
        Some(key) => Err(refusal(key, settings, runtime.traits.runtime)),
        None => Ok((limits, unenforced)),
    }
}

/// Whether a sandbox is refused if it cannot have this limit. Few runtimes can limit the disk.
pub fn is_required(key: &str, choices: &Choices, allow_unenforced: bool) -> bool {
    key != "disk" && choices.insists_on(key) && !allow_unenforced
}

/// Such as `memory = 5g`.
pub fn describe(key: &str, settings: &Effective) -> String {
    format!("{key} = {}", Given::from(settings.clone()).shown().remove(key).unwrap_or_default())
}

pub fn refusal(key: &str, settings: &Effective, runtime: Runtime) -> Error {
    Error::unsupported(
        format!("{} cannot be enforced by the {runtime} runtime here", describe(key, settings)),
        "see {doctor}, or use {set allow_unenforced} to run without that limit",
    )
}

/// The network is as asked or the sandbox is refused: `allow_unenforced` never covers it.
pub fn network(settings: &Effective, traits: &Traits) -> Result<Network> {
    let network = settings.network;
    if offers(network, traits, settings.kube_enforces_network_policy) {
        return Ok(network);
    }
    let hint = match network {
        Network::On if traits.networks.contains(&Network::Host) => {
            "use {set network=host} to share the host's network, local services included, or use {set image} to run on an engine"
        }
        Network::Off if traits.cluster => {
            "a cluster accepts a NetworkPolicy whether or not it enforces it; if yours does, set kube_enforces_network_policy = true"
        }
        _ => "choose another value of `network`",
    };
    Err(Error::unsupported(
        format!("network = {network} is not available on the {} runtime", traits.runtime),
        hint,
    ))
}

/// A cluster cannot say whether it turns the network off, so its operator must have `vouched` for that.
pub fn offers(network: Network, traits: &Traits, vouched: bool) -> bool {
    traits.networks.contains(&network) || (network == Network::Off && traits.cluster && vouched)
}
