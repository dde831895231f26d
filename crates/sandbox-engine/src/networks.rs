//! The networks of a task's services, as both engines describe them.

use sandbox_domain::compose::topology::Membership;
use sandbox_domain::ports::Addresses;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, Result};
use serde_json::Value;

use crate::Dialect;

/// Without this option, Docker gives the host an address on an internal network, and so lets its containers reach the host's servers.
pub fn option_for(network: &Membership, dialect: Dialect) -> Option<(&'static str, &'static str)> {
    (network.is_internal && dialect == Dialect::Docker)
        .then_some(("com.docker.network.bridge.inhibit_ipv4", "true"))
}

/// Refuses an inspected network of Podman's that is to be internal, but on which the host has an address.
pub fn check_closed(network: &Membership, inspected: &Value, dialect: Dialect) -> Result<()> {
    let subnets = inspected["IPAM"]["Config"].as_array().or(inspected["subnets"].as_array());
    let has_gateway = |subnet: &Value| {
        ["Gateway", "gateway"]
            .iter()
            .any(|key| subnet[key].as_str().is_some_and(|it| it.contains(['.', ':'])))
    };
    if network.is_internal
        && dialect == Dialect::Podman
        && subnets.into_iter().flatten().any(has_gateway)
    {
        let message = "this Podman would let the services reach the host, through the address of its name server";
        return Err(Error::unsupported(
            message,
            "use {set runtime=cli} and {set engine_binary=podman}, which turns that off",
        ));
    }
    Ok(())
}

/// An inspected container's address on each network that it is on.
pub fn addresses(container: &Value) -> Addresses {
    let networks = container["NetworkSettings"]["Networks"].as_object().into_iter().flatten();
    networks
        .filter_map(|(name, it)| Some((name.clone(), it["IPAddress"].as_str()?.parse().ok()?)))
        .collect()
}

/// An inspected network's name and labels.
pub fn name_and_labels(network: &Value) -> Option<(String, Labels)> {
    let field = |docker: &str| network.get(docker).or(network.get(docker.to_ascii_lowercase()));
    Some((field("Name")?.as_str()?.into(), serde_json::from_value(field("Labels")?.clone()).ok()?))
}

/// Whether a refusal says that what was asked for is there already.
pub fn is_done_already(reason: &str) -> bool {
    reason.contains("already")
}

/// Whether a refusal to remove a network says that it is gone, or still has a container.
pub fn is_gone_or_in_use(reason: &str) -> bool {
    let reason = reason.to_ascii_lowercase();
    ["not found", "no such network", "active endpoints", "associated containers", "being used"]
        .iter()
        .any(|it| reason.contains(it))
}
