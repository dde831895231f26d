//! A registry as a source. It is used from threads that may block.

use std::io::{self, Read};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use docker_credential::DockerCredential;
use reqwest::header::{ACCEPT, RANGE};
use reqwest::{
    Certificate, Client, Identity, NoProxy, Proxy, RequestBuilder, Response, StatusCode, Url,
};
use sandbox_domain::network::gate_config::ProxySettings;
use tokio::runtime::Handle;

use crate::manifests::{ImageSource, checked, document};
use crate::registry_login::Authorization;
use crate::registry_settings::Endpoint;
use crate::responses::{self, DOCUMENT_TIMEOUT, MAX_TRIES, back_off, failed};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A server that gives a byte each time must not keep a pull going for ever.
const MAX_RESUMPTIONS: u32 = 50;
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

fn client(proxies: &ProxySettings, endpoint: &Endpoint) -> reqwest::Result<Client> {
    // The HTTP client takes the process's provider, and a program may have chosen none. This fails if it has one.
    #[allow(deprecated, reason = "the other provider is a large C library")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let direct = NoProxy::from_string(&format!("localhost,127.0.0.0/8,::1,{}", proxies.no_proxy));
    let mut builder = Client::builder()
        .user_agent(concat!("sandbox/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .tls_danger_accept_invalid_certs(endpoint.is_insecure);
    if !endpoint.authorities.is_empty() {
        builder = builder.tls_certs_merge(Certificate::from_pem_bundle(&endpoint.authorities)?);
    }
    if !endpoint.identity.is_empty() {
        builder = builder.identity(Identity::from_pem(&endpoint.identity)?);
    }
    if !proxies.https_proxy.is_empty() {
        builder = builder.proxy(Proxy::https(&proxies.https_proxy)?.no_proxy(direct.clone()));
    }
    if !proxies.http_proxy.is_empty() {
        builder = builder.proxy(Proxy::http(&proxies.http_proxy)?.no_proxy(direct));
    }
    builder.build()
}

impl Registry {
    /// Connects, and also gives the image's index or manifest.
    pub fn open(
        endpoint: &Endpoint,
        login: Option<DockerCredential>,
        proxies: &ProxySettings,
        runtime: &Handle,
    ) -> io::Result<(Self, Vec<u8>)> {
        let (image, client) = (&endpoint.image, client(proxies, endpoint).map_err(failed)?);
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
            io::Result::Ok((registry, top))
        };
        let mut first_failure = None;
        for scheme in endpoint.schemes {
            match attempt(scheme) {
                // Then it does speak TLS, and a failure without that says nothing.
                Err(error) if error.to_string().contains("certificate") => {
                    first_failure = Some(error)
                }
                Err(error) => drop(first_failure.get_or_insert(error)),
                opened => return opened,
            }
        }
        Err(first_failure.unwrap_or(io::ErrorKind::InvalidInput.into()))
    }

    /// Sends the request, and once more if the registry wants a login or a new token.
    fn send(&self, request: impl Fn() -> RequestBuilder) -> io::Result<Response> {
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
        Ok(response)
    }

    fn download<F: Fn() -> RequestBuilder>(&self, request: F) -> io::Result<Download<'_, F>> {
        let body = Box::new(responses::body(self.send(&request)?, &self.runtime)?);
        Ok(Download { registry: self, request, body, offset: 0, failures: 0, resumptions: 0 })
    }
}

/// A response's body, which is taken up again where it breaks off.
struct Download<'a, F> {
    registry: &'a Registry,
    request: F,
    body: Box<dyn Read>,
    offset: u64,
    /// How often it has broken off with no new byte in between.
    failures: u32,
    resumptions: u32,
}

impl<F: Fn() -> RequestBuilder> Download<'_, F> {
    fn resume(&mut self) -> io::Result<()> {
        let response = self
            .registry
            .send(|| (self.request)().header(RANGE, format!("bytes={}-", self.offset)))?;
        let is_whole = response.status() != StatusCode::PARTIAL_CONTENT;
        self.body = Box::new(responses::body(response, &self.registry.runtime)?);
        let had = if is_whole { self.offset } else { 0 };
        io::copy(&mut (&mut self.body).take(had), &mut io::sink()).map(drop)
    }
}

impl<F: Fn() -> RequestBuilder> Read for Download<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut read = self.body.read(buffer);
        while read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ConnectionReset)
            && self.failures + 1 < MAX_TRIES
            && self.resumptions < MAX_RESUMPTIONS
        {
            (self.failures, self.resumptions) = (self.failures + 1, self.resumptions + 1);
            std::thread::sleep(back_off(self.failures));
            read = self.resume().and_then(|()| self.body.read(buffer));
        }
        read.inspect(|length| (self.offset, self.failures) = (self.offset + *length as u64, 0))
    }
}

impl ImageSource for Registry {
    fn blob(&self, digest: &str) -> io::Result<Box<dyn Read + '_>> {
        let url = format!("{}/blobs/{digest}", self.url);
        Ok(Box::new(self.download(move || self.client.get(&url))?))
    }

    /// Fetches a manifest by its digest or its tag.
    fn manifest(&self, reference: &str) -> io::Result<Vec<u8>> {
        let url = format!("{}/manifests/{reference}", self.url);
        let request =
            || self.client.get(&url).header(ACCEPT, MANIFEST_TYPES).timeout(DOCUMENT_TIMEOUT);
        document(self.download(request)?)
    }
}
