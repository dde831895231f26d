//! The login that `docker login` or `podman login` has stored for an image.

use std::path::PathBuf;

use docker_credential::{
    CredentialRetrievalError as Failure, DockerCredential, get_credential_from_reader,
};
use oci_spec::distribution::Reference;
use sandbox_domain::settings::caller::Caller;

use crate::{Dialect, discovery};

/// What Docker calls `docker.io` in its file.
pub const HUB: &str = "https://index.docker.io/v1/";

/// The files in which logins may be. The engine's own files come first.
pub fn files(caller: &Caller, dialect: Dialect) -> Vec<PathBuf> {
    let in_dir = |dir: Option<PathBuf>| Some(dir?.join("containers/auth.json"));
    let mut files = vec![
        caller.variable("REGISTRY_AUTH_FILE").map(PathBuf::from),
        in_dir(caller.variable("XDG_RUNTIME_DIR").map(PathBuf::from)),
        (dialect == Dialect::Podman && rustix::process::geteuid().is_root())
            .then(|| "/run/containers/0/auth.json".into()),
        in_dir(caller.base_dir("XDG_CONFIG_HOME", ".config")),
    ];
    let of_docker = discovery::docker_dir(caller).map(|dir| dir.join("config.json"));
    files.insert(if dialect == Dialect::Docker { 0 } else { files.len() }, of_docker);
    files.into_iter().flatten().collect()
}

/// The names that a login for this image may have, the narrowest first.
fn keys(image: &Reference) -> Vec<String> {
    let whole = format!("{}/{}", image.registry(), image.repository());
    let mut keys: Vec<String> =
        whole.rmatch_indices('/').map(|(at, _)| whole[..at].into()).collect();
    keys.insert(0, whole);
    if image.registry() == "docker.io" {
        keys.insert(keys.len() - 1, HUB.into());
    }
    keys
}

/// The login, or else what went wrong on the way, if anything did.
fn find(files: &[PathBuf], image: &Reference) -> (Option<DockerCredential>, Option<String>) {
    let mut problem = None;
    for (path, content) in files.iter().filter_map(|path| Some((path, std::fs::read(path).ok()?))) {
        for key in keys(image) {
            // Each question to a credential helper may prompt the user, and none knows a part of a registry.
            let is_registry = key == HUB || !key.contains('/');
            if !is_registry && !String::from_utf8_lossy(&content).contains(&format!("\"{key}\"")) {
                continue;
            }
            let why = match get_credential_from_reader(&content[..], &key) {
                Ok(found) => return (Some(found), None),
                Err(Failure::NoCredentialConfigured) => continue,
                Err(Failure::HelperFailure { stdout, .. })
                    if stdout.contains("credentials not found") =>
                {
                    continue;
                }
                Err(Failure::HelperFailure { helper, stdout, stderr }) => {
                    let words: String =
                        format!("{stdout} {stderr}").trim().chars().take(500).collect();
                    format!("{helper} failed: {words}")
                }
                Err(other) => format!("{}: {other}", path.display()),
            };
            problem.get_or_insert(why);
        }
    }
    (None, problem)
}

/// As `find`, in bounded time. A public image needs no login, so a problem matters only if the pull fails.
pub async fn search(
    files: Vec<PathBuf>,
    image: Reference,
) -> (Option<DockerCredential>, Option<String>) {
    // A credential helper may ask the user to unlock a keychain.
    let search = tokio::task::spawn_blocking(move || find(&files, &image));
    match tokio::time::timeout(std::time::Duration::from_secs(60), search).await {
        Ok(found) => found.unwrap_or_default(),
        Err(_) => (None, Some("the credential helper gave no answer in a minute".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The user whose login is found in a file that has one named for each key.
    fn user(keys: &[&str], image: &str) -> Option<String> {
        let login =
            |key: &&str| (key.to_string(), serde_json::json!({"username": key, "password": "p"}));
        let auths: serde_json::Map<_, _> = keys.iter().map(login).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, serde_json::json!({"auths": auths}).to_string()).unwrap();
        match find(&[file.path().into()], &image.parse().unwrap()).0? {
            DockerCredential::UsernamePassword(user, _) => Some(user),
            DockerCredential::IdentityToken(_) => None,
        }
    }

    #[test]
    fn the_narrowest_login_is_sent_and_never_one_of_another_registry_or_owner() {
        let keys = ["ghcr.io", "ghcr.io/org", "quay.io/org", "localhost:5000"];
        assert_eq!(user(&keys, "ghcr.io/org/app:1").unwrap(), "ghcr.io/org");
        assert_eq!(user(&keys, "ghcr.io/organ/app").unwrap(), "ghcr.io");
        assert_eq!(user(&keys, "localhost:5000/a").unwrap(), "localhost:5000");
        assert_eq!([user(&keys, "quay.io/other/app"), user(&keys, "debian")], [None, None]);
    }

    #[test]
    fn docker_hub_is_found_under_both_its_names() {
        for key in [HUB, "docker.io"] {
            assert_eq!(user(&[key], "someone/app").unwrap(), key);
        }
    }
}
