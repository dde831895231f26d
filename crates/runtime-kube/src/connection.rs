//! The connection to the API server. It is kube's own but for two things: small writes go out at
//! once, and a server may present the trusted certificate itself, as it may to kubectl.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use http::Request;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::retry::RetryPolicy;
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, RootCertStore, SignatureScheme};
use tower::retry::RetryLayer;
use tower::{BoxError, ServiceBuilder};

/// A certificate is renewed this many seconds before its end.
const RENEWAL_MARGIN_SECONDS: i64 = 10;

/// A client that is made anew when its certificate ends. It renews a token by itself, but not a login plug-in's certificate.
pub struct Connection {
    config: Config,
    client: Mutex<Client>,
}

impl Connection {
    pub fn new(config: Config) -> Result<Self, BoxError> {
        Ok(Self { client: build(config.clone())?.into(), config })
    }

    pub fn client(&self) -> Client {
        let mut client = self.client.lock().unwrap_or_else(PoisonError::into_inner);
        let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs() as i64);
        if client.valid_until().is_some_and(|end| end.as_second() < now + RENEWAL_MARGIN_SECONDS) {
            match build(self.config.clone()) {
                Ok(renewed) => *client = renewed,
                // The cluster will refuse the old one. The plug-in's words may hold a credential.
                Err(_) => tracing::info!("the login plug-in gave no new certificate"),
            }
        }
        client.clone()
    }
}

/// Makes a client, which waits and tries again when the cluster says that it is too busy.
fn build(mut config: Config) -> Result<Client, BoxError> {
    let authorization = if config.proxy_url.is_some() { None } else { config.auth_layer()? };
    // Only kube's own client knows of proxies, and of when a plug-in's certificate ends.
    if config.proxy_url.is_some() || (config.auth_info.exec.is_some() && authorization.is_none()) {
        config.default_retry = true;
        return Ok(Client::try_from(config)?);
    }
    let mut tls = config.rustls_client_config()?;
    if let (Some(trusted), None, false) =
        (&config.root_cert, &config.root_cert_file, config.accept_invalid_certs)
    {
        let mut roots = RootCertStore::empty();
        trusted.iter().try_for_each(|certificate| roots.add(certificate.clone().into()))?;
        let provider = tls.crypto_provider().clone();
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build()?;
        let verifier = Verifier { usual, trusted: trusted.clone() };
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Otherwise a command could wait 40 ms behind the last one's unacknowledged close.
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let http = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(https.enable_http1().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(RetryLayer::new(RetryPolicy::server_retry()))
        .option_layer(authorization)
        .layer(config.extra_headers_layer()?)
        .map_request(|request: Request<Body>| {
            tracing::debug!(method = %request.method(), path = request.uri().path(), "cluster call");
            request
        })
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

/// Also accepts a trusted authority's certificate as the server's own, which rustls refuses.
///
/// That loses nothing: the server must prove that it has the authority's key, with which it could sign any other.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<Vec<u8>>,
}

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if self.trusted.iter().any(|trusted| trusted[..] == presented[..]) {
            return verify_server_name(&ParsedCertificate::try_from(presented)?, name)
                .map(|()| ServerCertVerified::assertion());
        }
        self.usual.verify_server_cert(presented, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.usual.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.usual.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
