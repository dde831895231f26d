//! Which limits a sandbox gets, and what happens to one that its runtime cannot enforce.
//!
//! An engine's word that it enforces a limit is not enough. The guest also reads its own cgroup at each start, where it
//! can see one. A sandbox that has limits never starts without them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::runtime::capabilities::{Capabilities, RuntimeTraits};
use crate::settings::units::{ByteSize, Cpus};
use crate::settings::{Choices, Effective, Given, Network, Runtime};
use crate::state::record::CreationMetadata;
use crate::{Error, Notice, NoticeKind, Result};

const WITHOUT_LIMIT: &str = "or use {set allow_unenforced} to run without that limit";

/// A sandbox's resource limits. `None` is no limit. There is never any swap beyond `memory`.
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
            .map(|cpus| runtime.max_cpus.map_or(cpus, |most| cpus.min(most))),
        memory: wanted.memory.filter(|_| runtime.enforces.memory),
        pids: wanted.pids.filter(|_| runtime.enforces.pids),
        disk: wanted.disk.filter(|_| runtime.enforces.disk),
    };
    let applied = limits.as_settings();
    let differing = wanted.as_settings().differing(&applied).into_iter().map(|setting| setting.key);
    let unenforced: Vec<_> = differing.filter(|key| !applied.has(key)).collect();
    let required =
        unenforced.iter().find(|key| is_required(key, choices, settings.allow_unenforced));
    let Some(key) = required else { return Ok((limits, unenforced)) };
    let refusal = refusal(key, settings, runtime.traits.runtime);
    Err(match runtime.limits_remedy {
        Some(remedy) => refusal.with_hint(format!("{remedy}; {WITHOUT_LIMIT}")),
        None => refusal,
    })
}

/// The notices for the limits that [`enforce`] left out: one for all that a cgroup holds, and one for the disk.
pub fn unenforced_notices(
    keys: &[&str],
    settings: &Effective,
    runtime: &Capabilities,
) -> Vec<Notice> {
    let (disk, of_cgroup): (Vec<&str>, Vec<&str>) = keys.iter().partition(|key| **key == "disk");
    let notice = |keys: &[&str], remedy: Option<&str>| {
        let subject = describe_all(keys, settings)?;
        let runtime = runtime.traits.runtime;
        let message = format!("{subject} not enforced by the {runtime} runtime here");
        Some(Notice::new(NoticeKind::NotEnforced, message).with_hint(remedy.unwrap_or_default()))
    };
    [notice(&of_cgroup, runtime.limits_remedy), notice(&disk, None)].into_iter().flatten().collect()
}

/// The subject of a sentence, such as `memory = 5g and pids = 4096 are`. `None` for no keys.
fn describe_all(keys: &[impl AsRef<str>], settings: &Effective) -> Option<String> {
    let all: Vec<_> = keys.iter().map(|key| describe(key.as_ref(), settings)).collect();
    Some(match all.split_last()? {
        (only, []) => format!("{only} is"),
        (last, others) => format!("{} and {last} are", others.join(", ")),
    })
}

/// The keys of the limits that a sandbox was given and does not have. `found` is what its guest read in its cgroup.
pub fn not_found(
    metadata: &CreationMetadata,
    found: &BTreeMap<String, Option<u64>>,
) -> Vec<String> {
    let Limits { cpus, memory, pids, .. } = Limits::wanted(&metadata.effective());
    let wanted = [
        ("cpus", cpus.map(|cpus| cpus.0.into())),
        ("memory", memory.map(|size| size.0)),
        ("pids", pids.map(u64::from)),
    ];
    let is_lacking = |(key, wanted): &(&str, Option<u64>)| match (wanted, found.get(*key)) {
        (Some(wanted), Some(found)) => found.is_none_or(|found| found > *wanted),
        _ => false,
    };
    let keys = wanted.into_iter().filter(is_lacking).map(|(key, _)| key.to_owned());
    keys.filter(|key| !metadata.unenforced.contains(key)).collect()
}

/// The notices for a new sandbox that lacks these limits, or an error if one of them is required.
pub fn check_unenforced(metadata: &CreationMetadata, keys: &[String]) -> Result<Vec<Notice>> {
    let settings = metadata.effective();
    // Raw flags may have changed a limit, and another OCI runtime may keep it out of the guest's sight.
    let is_certain = settings.extra_args.is_empty() && settings.oci_runtime.is_none();
    let required =
        keys.iter().find(|key| is_required(key, &metadata.choices, settings.allow_unenforced));
    if let Some(key) = required.filter(|_| is_certain) {
        return Err(refusal(key, &settings, metadata.runtime));
    }
    let Some(subject) = describe_all(keys, &settings) else { return Ok(Vec::new()) };
    let message = format!("{subject} not in force in the sandbox's cgroup");
    Ok(vec![Notice::new(NoticeKind::NotEnforced, message)])
}

/// Whether a sandbox is refused if it cannot have this limit. Few runtimes can limit the disk.
pub fn is_required(key: &str, choices: &Choices, allow_unenforced: bool) -> bool {
    key != "disk" && choices.is_explicit(key) && !allow_unenforced
}

/// A setting with its value, such as `memory = 5g`.
pub fn describe(key: &str, settings: &Effective) -> String {
    format!(
        "{key} = {}",
        Given::from(settings.clone()).display_values().remove(key).unwrap_or_default()
    )
}

/// The error for a required limit that cannot be enforced.
pub fn refusal(key: &str, settings: &Effective, runtime: Runtime) -> Error {
    Error::unsupported(
        format!("{} cannot be enforced by the {runtime} runtime here", describe(key, settings)),
        format!("see {{doctor}}, {WITHOUT_LIMIT}"),
    )
}

/// The network to use. It is as asked or the sandbox is refused: `allow_unenforced` never covers it.
pub fn network(settings: &Effective, traits: &RuntimeTraits) -> Result<Network> {
    let network = settings.network;
    if offers(network, traits, settings.kube_enforces_network_policy) {
        return Ok(network);
    }
    let hint = match network {
        Network::On if traits.networks.contains(&Network::Host) => {
            "name the hosts with {set allow}, use {set network=host} to share the host's network and its local services, or run an image on an engine"
        }
        Network::Off if traits.needs_network_policy => {
            "a cluster accepts a NetworkPolicy whether or not it enforces it; if yours does, say so with {set kube_enforces_network_policy=true}, or else open the network with {set network=on}"
        }
        _ => "choose another value of `network`",
    };
    let message = format!("network = {network} is not available on the {} runtime", traits.runtime);
    Err(Error::unsupported(message, hint))
}

/// Whether the runtime has this mode. A cluster cannot say whether it enforces `off`, so its operator must have `vouched`.
pub fn offers(network: Network, traits: &RuntimeTraits, vouched: bool) -> bool {
    traits.networks.contains(&network)
        || (network == Network::Off && traits.needs_network_policy && vouched)
}
