//! Pulling an image, with the user's stored login.

use std::collections::HashMap;
use std::time::Duration;

use bollard::Docker;
use bollard::auth::DockerCredentials;
use bollard::errors::Error as ApiError;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::DockerCredential;
use futures_util::StreamExt;
use oci_spec::distribution::{ParseError, Reference};
use sandbox_domain::ports::OnProgress;
use sandbox_domain::{Progress, Result};
use sandbox_engine::refusals::failed_pull;
use tokio::time::timeout;

/// A pull may take any time, but not this long without a sign of life. Podman gives none within a layer.
const SILENCE: Duration = Duration::from_secs(20 * 60);
/// A credential helper may ask the user to unlock a keychain.
const HELPER_PATIENCE: Duration = Duration::from_secs(60);

pub async fn pull(docker: &Docker, name: &str, progress: OnProgress) -> Result<()> {
    let reference: Reference =
        name.parse().map_err(|error: ParseError| failed_pull(name, &error.to_string()))?;
    let options = CreateImageOptions {
        from_image: Some(name.into()),
        tag: unspoken_tag(name, &reference),
        ..Default::default()
    };
    let registry = login_server(&reference).to_owned();
    let login = timeout(HELPER_PATIENCE, tokio::task::spawn_blocking(|| login(registry)))
        .await
        .ok()
        .and_then(|login| login.ok()?);
    let activity = format!("pulling {name}");
    let mut events = docker.create_image(Some(options), None, login);
    let mut layers: HashMap<String, (u64, u64)> = HashMap::new();
    let report = |layers: &HashMap<_, (u64, u64)>, finished| {
        let (bytes, total) =
            layers.values().fold((0, 0), |sum, layer| (sum.0 + layer.0, sum.1 + layer.1));
        progress(Progress::new(&activity, bytes, (total > 0).then_some(total), finished));
    };
    let failure = loop {
        report(&layers, false);
        match timeout(SILENCE, events.next()).await {
            Ok(Some(Ok(event))) => {
                let layer = layers.entry(event.id.unwrap_or_default()).or_default();
                match (event.status.as_deref(), event.progress_detail) {
                    (Some("Downloading"), Some(detail)) => {
                        *layer = (
                            detail.current.unwrap_or(0).max(0) as u64,
                            detail.total.unwrap_or(0).max(0) as u64,
                        )
                    }
                    (Some("Download complete"), _) => layer.0 = layer.1,
                    _ => {}
                }
            }
            Ok(Some(Err(
                ApiError::DockerResponseServerError { message: error, .. }
                | ApiError::DockerStreamError { error },
            ))) => break Some(error),
            Ok(Some(Err(error))) => break Some(crate::describe(&error)),
            Ok(None) => break None,
            Err(_) => break Some("it stalled".into()),
        }
    };
    report(&layers, true);
    failure.map_or(Ok(()), |reason| Err(failed_pull(name, &reason)))
}

/// The tag that `name` means and does not spell out. Without one the API would pull every tag.
fn unspoken_tag(name: &str, reference: &Reference) -> Option<String> {
    let tag = reference.tag()?;
    let is_spoken = reference.digest().is_some() || name.ends_with(&format!(":{tag}"));
    (!is_spoken).then(|| tag.into())
}

/// The key under which `docker login` stores the login for this image's registry.
fn login_server(reference: &Reference) -> &str {
    match reference.registry() {
        "docker.io" => "https://index.docker.io/v1/",
        other => other,
    }
}

fn login(registry: String) -> Option<DockerCredentials> {
    let found = docker_credential::get_credential(&registry)
        .or_else(|_| docker_credential::get_podman_credential(&registry))
        .ok()?;
    let server = DockerCredentials { serveraddress: Some(registry), ..Default::default() };
    Some(match found {
        DockerCredential::IdentityToken(token) => {
            DockerCredentials { identitytoken: Some(token), ..server }
        }
        DockerCredential::UsernamePassword(user, password) => {
            DockerCredentials { username: Some(user), password: Some(password), ..server }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_taken_for_a_tag() {
        let tag = |name: &str| unspoken_tag(name, &name.parse().unwrap());
        assert_eq!(tag("localhost:5000/a").as_deref(), Some("latest"));
        assert_eq!(tag("a/latest").as_deref(), Some("latest"));
        assert_eq!(tag("localhost:5000/a:1"), None);
        assert_eq!(tag(&format!("a@sha256:{}", "0".repeat(64))), None);
    }

    #[test]
    fn a_login_goes_only_to_the_registry_that_the_name_has() {
        let server = |name: &str| login_server(&name.parse().unwrap()).to_owned();
        assert_eq!(server("localhost:5000/a"), "localhost:5000");
        assert_eq!(server("someone/a"), server("docker.io/library/a"));
    }
}
