//! Pulling an image, with the user's stored login.

use std::collections::HashMap;
use std::time::Duration;

use bollard::Docker;
use bollard::auth::DockerCredentials;
use bollard::errors::Error as ApiError;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::DockerCredential;
use futures_util::StreamExt;
use sandbox_domain::ports::OnProgress;
use sandbox_domain::{Progress, Result};
use sandbox_engine::refusals::failed_pull;
use tokio::time::timeout;

/// A pull may take any time, but not this long without a sign of life. Podman gives none within a layer.
const SILENCE: Duration = Duration::from_secs(20 * 60);
/// A credential helper may ask the user to unlock a keychain.
const HELPER_PATIENCE: Duration = Duration::from_secs(60);

pub async fn pull(docker: &Docker, name: &str, progress: OnProgress) -> Result<()> {
    let (repository, tag) = split_tag(name);
    let options = CreateImageOptions {
        from_image: Some(repository.into()),
        tag: Some(tag.into()),
        ..Default::default()
    };
    let registry = registry(repository).to_owned();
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

/// Without a tag the API would pull every tag.
fn split_tag(name: &str) -> (&str, &str) {
    name.split_once('@')
        .or(name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')))
        .unwrap_or((name, "latest"))
}

fn registry(repository: &str) -> &str {
    let first = repository.split_once('/').map(|(first, _)| first);
    first
        .filter(|first| {
            (first.contains(['.', ':']) || *first == "localhost") && *first != "docker.io"
        })
        .unwrap_or("https://index.docker.io/v1/")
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
        assert_eq!(split_tag("localhost:5000/a"), ("localhost:5000/a", "latest"));
        assert_eq!(split_tag("localhost:5000/a:1"), ("localhost:5000/a", "1"));
        assert_eq!(split_tag("a@sha256:00"), ("a", "sha256:00"));
    }

    #[test]
    fn a_login_goes_only_to_the_registry_that_the_name_has() {
        assert_eq!(registry("localhost:5000/a"), "localhost:5000");
        assert_eq!(registry("someone/a"), registry("docker.io/library/a"));
    }
}
