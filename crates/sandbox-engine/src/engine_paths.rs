//! Noticing that the caller is in a container, and the engine outside it. A path then means two things.

use std::path::Path;

use sandbox_domain::mounts::engine_paths::{ContainerMount, EnginePaths};
use sandbox_domain::mounts::mountinfo;
use sandbox_domain::settings::caller::Caller;
use serde_json::Value;

use crate::discovery;

/// Finds which of the caller's paths the engine at `host` sees. `inspect` gives its JSON for a container that it has.
pub async fn sharing(
    caller: &Caller,
    host: &str,
    inspect: impl AsyncFnOnce(&str) -> Option<Value>,
) -> EnginePaths {
    if !discovery::is_local(host) {
        return EnginePaths::Nothing;
    }
    let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let own = own_container(&String::from_utf8_lossy(&table));
    if let Some(id) = &own
        && let Some(json) = inspect(id).await
    {
        return EnginePaths::Through(shares(&json));
    }
    let is_in_container = own.is_some()
        || caller.variable("KUBERNETES_SERVICE_HOST").is_some()
        || ["/.dockerenv", "/run/.containerenv"].iter().any(|sign| Path::new(sign).exists());
    // An engine that runs in the same container has the same files.
    if is_in_container && is_in_another_pid_namespace(host.trim_start_matches("unix://")).await {
        return EnginePaths::Through(Vec::new());
    }
    EnginePaths::All
}

/// The id of the caller's container. An engine mounts its /etc/hosts from a directory of that name.
fn own_container(table: &str) -> Option<String> {
    let is_id = |name: &&str| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    let mounts = mountinfo::parse(table);
    let of_engine = mounts
        .iter()
        .filter(|mount| ["/etc/hosts", "/etc/hostname"].iter().any(|at| mount.at == Path::new(at)));
    of_engine
        .flat_map(|mount| mount.root.iter().rev().filter_map(|name| name.to_str()))
        .find(is_id)
        .map(String::from)
}

/// Whether the process that listens is in another pid namespace, which gives it no pid in ours.
async fn is_in_another_pid_namespace(socket: &str) -> bool {
    let stream = tokio::net::UnixStream::connect(socket).await;
    stream.and_then(|stream| stream.peer_cred()).is_ok_and(|peer| peer.pid() == Some(0))
}

fn shares(container: &Value) -> Vec<ContainerMount> {
    let share = |mount: &Value| {
        Some(ContainerMount {
            inside: mount["Destination"].as_str()?.into(),
            outside: mount["Source"]
                .as_str()
                .filter(|source| source.starts_with('/'))
                .map(Into::into),
            read_only: mount["RW"] != true,
        })
    };
    let in_memory = container["HostConfig"]["Tmpfs"].as_object().into_iter().flatten();
    let in_memory = in_memory.map(|(path, _)| ContainerMount {
        inside: path.into(),
        outside: None,
        read_only: false,
    });
    container["Mounts"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(share)
        .chain(in_memory)
        .collect()
}
