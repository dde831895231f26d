//! A stored login, as the API takes it.

use bollard::BollardRequest;
use bollard::auth::DockerCredentials;
use docker_credential::DockerCredential;
use oci_spec::distribution::Reference;
use sandbox_engine::logins::HUB;

const HEADER: &str = "X-Registry-Auth";

pub fn credentials(found: DockerCredential, image: &Reference) -> DockerCredentials {
    let server = if image.registry() == "docker.io" { HUB } else { image.registry() };
    let server = DockerCredentials { serveraddress: Some(server.into()), ..Default::default() };
    match found {
        DockerCredential::IdentityToken(token) => {
            DockerCredentials { identitytoken: Some(token), ..server }
        }
        DockerCredential::UsernamePassword(user, password) => {
            DockerCredentials { username: Some(user), password: Some(password), ..server }
        }
    }
}

/// Re-encodes a request's login. bollard writes standard base64, and an engine that cannot read it pulls without a login.
pub fn in_url_safe_base64(mut request: BollardRequest) -> BollardRequest {
    if let Some(value) = request.headers_mut().get_mut(HEADER)
        && let Ok(safe) =
            value.to_str().unwrap_or_default().replace('+', "-").replace('/', "_").parse()
    {
        *value = safe;
    }
    request
}
