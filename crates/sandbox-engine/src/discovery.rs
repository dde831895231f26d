//! Where an engine's API and its program may be.

use std::path::{Path, PathBuf};

use sandbox_domain::settings::caller::Caller;
use sandbox_domain::state::identity::sha256_hex;
use serde_json::Value;

pub fn docker_dir(caller: &Caller) -> Option<PathBuf> {
    let named = caller.variable("DOCKER_CONFIG").map(PathBuf::from);
    named.or_else(|| Some(caller.home.as_ref()?.join(".docker")))
}

/// Finds a program on the caller's PATH. A relative entry is passed over, since it could name one that a sandbox wrote.
pub fn on_path(caller: &Caller, name: &Path) -> Option<PathBuf> {
    std::env::split_paths(caller.variable("PATH").unwrap_or_default())
        .filter(|dir| dir.is_absolute())
        .map(|dir| dir.join(name))
        .find(|file| file.is_file())
}

fn read_json(path: PathBuf) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

pub fn docker_settings(caller: &Caller) -> Value {
    docker_dir(caller).and_then(|dir| read_json(dir.join("config.json"))).unwrap_or_default()
}

/// The address that the caller's environment names.
pub fn host_from_environment(caller: &Caller) -> Option<String> {
    caller
        .text("DOCKER_HOST")
        .map(String::from)
        .or_else(|| context_host(caller, caller.text("DOCKER_CONTEXT")?))
}

/// The address that the user has chosen, by a variable or with `docker context use`.
pub fn chosen_host(caller: &Caller) -> Option<String> {
    host_from_environment(caller)
        .or_else(|| context_host(caller, docker_settings(caller)["currentContext"].as_str()?))
}

/// The address of a Docker context. One that cannot be read, or whose TLS files only Docker's CLI knows, gets an
/// address that no API client takes. Another engine must not stand in for it.
fn context_host(caller: &Caller, name: &str) -> Option<String> {
    let id = sha256_hex(name);
    let read = || {
        let contexts = docker_dir(caller)
            .map(|dir| dir.join("contexts"))
            .filter(|contexts| !contexts.join("tls").join(&id).exists())?;
        Some(read_json(contexts.join("meta").join(&id).join("meta.json"))?["Endpoints"]["docker"]["Host"].as_str()?.to_owned())
    };
    (!matches!(name, "" | "default")).then(|| read().unwrap_or_else(|| format!("context://{name}")))
}

/// The usual sockets that exist: Docker, rootless Docker, Docker Desktop, OrbStack, Colima, rootless Podman, Podman.
pub fn usual_hosts(caller: &Caller) -> Vec<String> {
    let user = |name| caller.variable("XDG_RUNTIME_DIR").map(|dir| PathBuf::from(dir).join(name));
    let desktop = docker_dir(caller).map(|dir| dir.join("run/docker.sock"));
    let in_home = |path| caller.home.as_ref().map(|home| home.join(path));
    let sockets = [
        Some("/var/run/docker.sock".into()),
        user("docker.sock"),
        desktop,
        in_home(".orbstack/run/docker.sock"),
        in_home(".colima/default/docker.sock"),
        caller
            .base_dir("XDG_CONFIG_HOME", ".config")
            .map(|dir| dir.join("colima/default/docker.sock")),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engines_of_a_mac_are_found_with_no_context() {
        for socket in [
            ".docker/run/docker.sock",
            ".orbstack/run/docker.sock",
            ".colima/default/docker.sock",
            ".config/colima/default/docker.sock",
        ] {
            let home = tempfile::tempdir().unwrap();
            let path = home.path().join(socket);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, "").unwrap();
            let caller = Caller { home: Some(home.path().into()), ..Caller::default() };
            assert!(
                usual_hosts(&caller).contains(&format!("unix://{}", path.display())),
                "{socket}"
            );
        }
    }
}
