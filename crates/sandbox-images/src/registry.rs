//! A registry as a source. It is used from threads that may block.

use std::io::{self, Read};
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use docker_credential::DockerCredential;
use oci_spec::distribution::Reference;
use reqwest::header::ACCEPT;
use reqwest::{Client, NoProxy, Proxy, RequestBuilder, StatusCode, Url};
use sandbox_domain::network::gate_config::ProxySettings;
use tokio::runtime::Handle;

use crate::manifests::{ImageSource, checked, document};
use crate::registry_login::Authorization;
use crate::responses::{self, DOCUMENT_TIMEOUT, failed};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const READ_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Registry {
    client: Client,
    /// The URL beneath which the repository has its manifests and blobs.
    url: String,
    repository: String,
    login: Authorization,
    /// What the registry last asked for. A token may expire during a pull.
    authorization: Mutex<Authorization>,
    runtime: Handle,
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

fn client(proxies: &ProxySettings) -> reqwest::Result<Client> {
    // The HTTP client takes the process's provider, and a program may have chosen none. This fails if it has one.
    #[allow(deprecated, reason = "the other provider is a large C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let direct = NoProxy::from_string(&format!("localhost,127.0.0.0/8,::1,{}", proxies.no_proxy));
    let mut builder = Client::builder()
        .user_agent(concat!("sandbox/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT);
    if !proxies.https_proxy.is_empty() {
        builder = builder.proxy(Proxy::https(&proxies.https_proxy)?.no_proxy(direct.clone()));
    }
    if !proxies.http_proxy.is_empty() {
        builder = builder.proxy(Proxy::http(&proxies.http_proxy)?.no_proxy(direct));
    }
    builder.build()
}

impl Registry {
    /// Connects, and also gives the image's index or manifest. A registry on loopback may do without TLS.
    pub fn open(
        image: &Reference,
        login: Option<DockerCredential>,
        proxies: &ProxySettings,
        runtime: &Handle,
    ) -> io::Result<(Self, Vec<u8>)> {
        let client = client(proxies).map_err(failed)?;
        let login = Authorization::of(login);
        let attempt = |scheme: &str| {
            let registry = Self {
                client: client.clone(),
                url: format!("{scheme}://{}/v2/{}", image.resolve_registry(), image.repository()),
                repository: image.repository().into(),
                login: login.clone(),
                authorization: Mutex::default(),
                runtime: runtime.clone(),
            };
            let top = match image.digest() {
                Some(digest) => checked(registry.manifest(digest)?, digest)?,
                None => registry.manifest(image.tag().unwrap_or("latest"))?,
            };
            Ok((registry, top))
        };
        if is_on_loopback(image.registry()) {
            return attempt("http").or_else(|plain| attempt("https").or(Err(plain)));
        }
        attempt("https")
    }

    /// Sends the request, and once more if the registry wants a login or a new token. Gives the body.
    fn fetch(&self, request: impl Fn() -> RequestBuilder) -> io::Result<impl Read> {
        let authorization = || self.authorization.lock().unwrap_or_else(PoisonError::into_inner);
        let first = authorization().add_to(request());
        let mut response = responses::send(first, &self.runtime)?;
        // A host that the registry has redirected to may not ask for the login.
        let is_from_registry =
            self.url.parse().is_ok_and(|own: Url| own.origin() == response.url().origin());
        if response.status() == StatusCode::UNAUTHORIZED && is_from_registry {
            let answer = self.login.answer(
                response.headers(),
                &self.repository,
                &self.client,
                &self.runtime,
            )?;
            response = responses::send(answer.add_to(request()), &self.runtime)?;
            *authorization() = answer;
        }
        responses::body(response, &self.runtime)
    }
}

impl ImageSource for Registry {
    fn blob(&self, digest: &str) -> io::Result<Box<dyn Read + '_>> {
        let url = format!("{}/blobs/{digest}", self.url);
        Ok(Box::new(self.fetch(move || self.client.get(&url))?))
    }

    /// Fetches a manifest by its digest or its tag.
    fn manifest(&self, reference: &str) -> io::Result<Vec<u8>> {
        let url = format!("{}/manifests/{reference}", self.url);
        let request =
            || self.client.get(&url).header(ACCEPT, MANIFEST_TYPES).timeout(DOCUMENT_TIMEOUT);
        document(self.fetch(request)?)
    }
}
