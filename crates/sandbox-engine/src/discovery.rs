//! Where an engine's API may be.

use std::path::PathBuf;

use serde_json::Value;
use sha2::{Digest, Sha256};

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn docker_folder() -> Option<PathBuf> {
    variable("DOCKER_CONFIG")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".docker")))
}

fn read_json(path: PathBuf) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

pub fn docker_settings() -> Value {
    docker_folder().and_then(|folder| read_json(folder.join("config.json"))).unwrap_or_default()
}

/// The address that this process's environment names.
pub fn host_from_environment() -> Option<String> {
    variable("DOCKER_HOST").or_else(|| context_host(&variable("DOCKER_CONTEXT")?))
}

/// The address that the user has chosen, by a variable or with `docker context use`.
pub fn chosen_host() -> Option<String> {
    host_from_environment().or_else(|| context_host(docker_settings()["currentContext"].as_str()?))
}

/// A context that cannot be read, or whose TLS files only Docker's CLI knows, has an address that
/// no API client takes. Another engine must not stand in for it.
fn context_host(name: &str) -> Option<String> {
    let id: String = Sha256::digest(name).iter().map(|byte| format!("{byte:02x}")).collect();
    let read = || {
        let contexts = docker_folder()
            .map(|folder| folder.join("contexts"))
            .filter(|contexts| !contexts.join("tls").join(&id).exists())?;
        Some(read_json(contexts.join("meta").join(&id).join("meta.json"))?["Endpoints"]["docker"]["Host"].as_str()?.to_owned())
    };
    (!matches!(name, "" | "default")).then(|| read().unwrap_or_else(|| format!("context://{name}")))
}

/// The usual sockets that exist: Docker, rootless Docker, Docker Desktop, rootless Podman, Podman.
pub fn usual_hosts() -> Vec<String> {
    let user = |name| variable("XDG_RUNTIME_DIR").map(|folder| PathBuf::from(folder).join(name));
    let desktop = docker_folder().map(|folder| folder.join("run/docker.sock"));
    let sockets = [
        Some("/var/run/docker.sock".into()),
        user("docker.sock"),
        desktop,
        user("podman/podman.sock"),
        Some("/run/podman/podman.sock".into()),
    ];
    sockets
        .into_iter()
        .flatten()
        .filter(|socket| socket.exists())
        .map(|socket| format!("unix://{}", socket.display()))
        .collect()
}

/// Whether the engine at `host` sees this machine's files.
pub fn is_local(host: &str) -> bool {
    host.starts_with("unix://")
}
