//! A registry as a source. It is used from threads that may block.

use std::io::{self, Read};
use std::net::IpAddr;
use std::time::Duration;

use docker_credential::DockerCredential;
use futures_util::TryStreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, manifest};
use sandbox_domain::network::orders::WayOut;
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::manifests::Source;

const ACCEPTED: [&str; 4] = [
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
];
/// Azure's registries take an identity token as this user's password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub struct Registry {
    client: Client,
    image: Reference,
    login: RegistryAuth,
    runtime: Handle,
}

/// With its causes, since the outermost says only that a request failed.
fn failed(error: impl std::error::Error) -> io::Error {
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    io::Error::other(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}

fn is_on_loopback(registry: &str) -> bool {
    let host = registry
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(registry, |(host, _)| host);
    host == "localhost"
        || host
            .trim_matches(['[', ']'])
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

impl Registry {
    /// Also gives the image's index or manifest. A registry on loopback may do without TLS.
    pub fn open(
        image: &Reference,
        login: Option<DockerCredential>,
        way: &WayOut,
        runtime: &Handle,
    ) -> io::Result<(Self, Vec<u8>)> {
        let login = match login {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                RegistryAuth::Basic(user, password)
            }
            Some(DockerCredential::IdentityToken(token)) => {
                RegistryAuth::Basic(TOKEN_USER.into(), token)
            }
            None => RegistryAuth::Anonymous,
        };
        // The HTTP client takes the process's provider, and a program may have chosen none.
        #[allow(deprecated, reason = "the other provider is a large C library")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let is_local = is_on_loopback(image.registry());
        let attempt = |protocol| {
            let config = ClientConfig {
                protocol,
                connect_timeout: Some(Duration::from_secs(30)),
                read_timeout: Some(Duration::from_secs(120)),
                http_proxy: Some(way.http_proxy.clone()).filter(|proxy| !proxy.is_empty()),
                https_proxy: Some(way.https_proxy.clone()).filter(|proxy| !proxy.is_empty()),
                no_proxy: Some(format!("localhost,127.0.0.0/8,::1,{}", way.no_proxy)),
                ..ClientConfig::default()
            };
            let client = Client::try_from(config).map_err(failed)?;
            let registry = Self {
                client,
                image: image.clone(),
                login: login.clone(),
                runtime: runtime.clone(),
            };
            registry.manifest_of(image).map(|top| (registry, top))
        };
        if is_local {
            return attempt(ClientProtocol::Http)
                .or_else(|plain| attempt(ClientProtocol::Https).or(Err(plain)));
        }
        attempt(ClientProtocol::Https)
    }

    fn manifest_of(&self, image: &Reference) -> io::Result<Vec<u8>> {
        let pulled =
            self.runtime.block_on(self.client.pull_manifest_raw(image, &self.login, &ACCEPTED));
        Ok(pulled.map_err(failed)?.0.into())
    }
}

impl Source for Registry {
    fn blob(&self, digest: &str) -> io::Result<Box<dyn Read + '_>> {
        let stream = self
            .runtime
            .block_on(self.client.pull_blob_stream(&self.image, digest))
            .map_err(failed)?;
        let stream = stream.map_err(|error| {
            io::Error::other(format!("the download broke off: {}", failed(error)))
        });
        Ok(Box::new(SyncIoBridge::new_with_handle(StreamReader::new(stream), self.runtime.clone())))
    }

    fn manifest(&self, digest: &str) -> io::Result<Vec<u8>> {
        self.manifest_of(&self.image.clone_with_digest(digest.into()))
    }
}
