//! Pulling an image, with the user's stored login.

use std::collections::HashMap;
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::query_parameters::CreateImageOptions;
use futures_util::StreamExt;
use oci_spec::distribution::{ParseError, Reference};
use sandbox_domain::ports::OnProgress;
use sandbox_domain::runtime::hardware::Platform;
use sandbox_domain::{Progress, Result};
use sandbox_engine::logins as stored;
use sandbox_engine::refusals::failed_pull;
use tokio::time::timeout;

use crate::client::{Api, root_cause};
use crate::logins;

/// How long a pull may go without any progress. Podman reports none within a layer.
const STALL_TIMEOUT: Duration = Duration::from_secs(20 * 60);

pub async fn pull(
    api: &Api,
    name: &str,
    platform: Option<&Platform>,
    progress: OnProgress,
) -> Result<()> {
    let reference: Reference =
        name.parse().map_err(|error: ParseError| failed_pull(name, &error.to_string()))?;
    let options = CreateImageOptions {
        from_image: Some(name.into()),
        tag: implied_tag(name, &reference),
        platform: platform.map(ToString::to_string).unwrap_or_default(),
        ..Default::default()
    };
    let files = stored::files(&api.caller, api.dialect().await?);
    let (login, login_error) = stored::search(files, reference.clone()).await;
    let login = login.map(|login| logins::credentials(login, &reference));
    let docker = api.docker.clone().with_request_modifier(logins::in_url_safe_base64);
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
        match timeout(STALL_TIMEOUT, events.next()).await {
            Ok(Some(Ok(event))) => {
                let layer = layers.entry(event.id.unwrap_or_default()).or_default();
                match (event.status.as_deref(), event.progress_detail) {
                    (Some("Downloading"), Some(detail)) => {
                        let bytes = |count: Option<i64>| count.unwrap_or(0).max(0) as u64;
                        *layer = (bytes(detail.current), bytes(detail.total));
                    }
                    (Some("Download complete"), _) => layer.0 = layer.1,
                    _ => {}
                }
            }
            Ok(Some(Err(
                ApiError::DockerResponseServerError { message: error, .. }
                | ApiError::DockerStreamError { error },
            ))) => break Some(error),
            Ok(Some(Err(error))) => break Some(root_cause(&error)),
            Ok(None) => break None,
            Err(_) => break Some("it stalled".into()),
        }
    };
    report(&layers, true);
    match (failure, login_error) {
        (None, _) => Ok(()),
        (Some(reason), None) => Err(failed_pull(name, &reason)),
        (Some(reason), Some(login_error)) => {
            Err(failed_pull(name, &format!("{reason}; no login was sent, since {login_error}")))
        }
    }
}

/// The tag that `name` means and does not spell out. Without one the API would pull every tag.
fn implied_tag(name: &str, reference: &Reference) -> Option<String> {
    let tag = reference.tag()?;
    let is_explicit = reference.digest().is_some() || name.ends_with(&format!(":{tag}"));
    (!is_explicit).then(|| tag.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_not_taken_for_a_tag() {
        let tag = |name: &str| implied_tag(name, &name.parse().unwrap());
        assert_eq!(tag("localhost:5000/a").as_deref(), Some("latest"));
        assert_eq!(tag("a/latest").as_deref(), Some("latest"));
        assert_eq!(tag("localhost:5000/a:1"), None);
        assert_eq!(tag(&format!("a@sha256:{}", "0".repeat(64))), None);
    }
}
