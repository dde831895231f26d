//! Which limits a sandbox gets, and what happens to one that its runtime cannot enforce.

use serde::{Deserialize, Serialize};

use crate::ports::Capabilities;
use crate::settings::{Choices, Creation, Network, Runtime};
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
    pub fn wanted(settings: &Creation) -> Self {
        Self {
            cpus: settings.cpus.filter(|cpus| cpus.0 > 0),
            memory: settings.memory.filter(|size| size.0 > 0),
            pids: settings.pids.filter(|pids| *pids > 0),
            disk: settings.disk.filter(|size| size.0 > 0),
        }
    }

    /// Each limit that is set, by its key.
    pub fn shown(&self) -> Vec<(&'static str, String)> {
        let Self { cpus, memory, pids, disk } = self.clone();
        Creation { cpus, memory, pids, disk, ..Creation::default() }.shown().into_iter().collect()
    }
}

/// The limits to apply, and the keys of those that had to be left out.
pub fn enforce(
    choices: &Choices,
    settings: &Creation,
    runtime: &Capabilities,
) -> Result<(Limits, Vec<String>)> {
    let wanted = Limits::wanted(settings);
    let limits = Limits {
        // Engines refuse more CPUs than they have, though all that they have is within the limit.
        cpus: wanted
            .cpus
            .filter(|_| runtime.cpu_limit)
            .map(|cpus| runtime.most_cpus.map_or(cpus, |most| cpus.min(most))),
        memory: wanted.memory.filter(|_| runtime.memory_limit),
        pids: wanted.pids.filter(|_| runtime.pid_limit),
        disk: wanted.disk.filter(|_| runtime.disk_limit),
    };
    let (given, applied) = (choices.given.shown(), limits.shown());
    let mut unenforced = Vec::new();
    for (key, value) in wanted
        .shown()
        .into_iter()
        .filter(|(key, _)| !applied.iter().any(|(applied, _)| applied == key))
    {
        if key != "disk"
            && given.contains_key(key)
            && !choices.implied.contains(key)
            && settings.allow_unenforced != Some(true)
        {
            let message = format!(
                "{key} = {value} cannot be enforced by the {} runtime here",
                runtime.runtime
            );
            return Err(Error::unsupported(
                message,
                "see {doctor}, or use {set allow_unenforced} to run without that limit",
            ));
        }
        unenforced.push(key.to_owned());
    }
    Ok((limits, unenforced))
}

/// The network is as asked or the sandbox is refused: `allow_unenforced` never covers it.
pub fn network(settings: &Creation, runtime: &Capabilities) -> Result<Network> {
    let network = settings.network.unwrap_or(Network::Off);
    let vouched =
        runtime.runtime == Runtime::Kube && settings.kube_enforces_network_policy == Some(true);
    if runtime.networks.contains(&network) || (network == Network::Off && vouched) {
        return Ok(network);
    }
    let hint = match (runtime.runtime, network) {
        (Runtime::Native, _) => {
            "use {set network=host} to share the host's network, local services included, or use {set image} to run on an engine"
        }
        (Runtime::Kube, Network::Off) => {
            "a cluster accepts a NetworkPolicy whether or not it enforces it; if yours does, set kube_enforces_network_policy = true"
        }
        _ => "choose another value of `network`",
    };
    Err(Error::unsupported(
        format!("network = {network} is not available on the {} runtime", runtime.runtime),
        hint,
    ))
}
