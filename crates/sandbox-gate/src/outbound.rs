//! The host's proxies and the certificates that it trusts.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, ServerName};
use sandbox_domain::network::gate_config::ProxySettings;
use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::network::rules::HTTP;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::failure::failed;
use crate::stream::BoxedStream;
use crate::verifier::Verifier;

/// How the host reaches other hosts. Its root certificates are loaded when first needed.
#[derive(Default)]
pub struct Outbound {
    pub settings: ProxySettings,
    roots: OnceLock<Vec<CertificateDer<'static>>>,
    verifier: OnceLock<Option<Arc<Verifier>>>,
}

#[allow(
    deprecated,
    reason = "the engines' clients use ring too, and the other provider is a large C library"
)]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Outbound {
    pub fn new(settings: ProxySettings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// The proxy to use for a host, if any. One that cannot be understood is an error, so that it is never bypassed.
    pub fn proxy_for(&self, name: &HostName, port: u16) -> Result<Option<Intercept>, Refusal> {
        let ProxySettings { https_proxy, http_proxy, .. } = &self.settings;
        let (variable, proxy) =
            if port == HTTP { ("HTTP_PROXY", http_proxy) } else { ("HTTPS_PROXY", https_proxy) };
        if proxy.is_empty() {
            return Ok(None);
        }
        let target = format!("https://{name}").parse().map_err(failed)?;
        let through = |proxy: &str, but: &str| {
            Matcher::builder().https(proxy).no(but).build().intercept(&target)
        };
        if through("http://any", &self.settings.exceptions()).is_none() {
            return Ok(None);
        }
        let is_served =
            |proxy: &Intercept| matches!(proxy.uri().scheme_str(), Some("http" | "https"));
        let unusable =
            || failed(format_args!("the host's {variable} is not an http:// or https:// address"));
        through(proxy, "").filter(is_served).map(Some).ok_or_else(unusable)
    }

    pub fn roots(&self) -> &[CertificateDer<'static>] {
        use rustls_native_certs::{load_certs_from_paths, load_native_certs};
        self.roots.get_or_init(|| {
            let ProxySettings { cert_file, cert_dirs, .. } = &self.settings;
            if cert_file.is_empty() && cert_dirs.is_empty() {
                return load_native_certs().certs;
            }
            let file = Some(Path::new(cert_file)).filter(|_| !cert_file.is_empty());
            let dirs = cert_dirs
                .split_terminator(':')
                .map(|dir| load_certs_from_paths(None, Some(dir.as_ref())));
            dirs.chain([load_certs_from_paths(file, None)]).flat_map(|found| found.certs).collect()
        })
    }

    /// Speaks TLS with a server that must prove that it is `host`.
    pub async fn secure(
        &self,
        stream: BoxedStream,
        host: &str,
        protocols: Vec<Vec<u8>>,
    ) -> Result<TlsStream<BoxedStream>, Refusal> {
        let new = || Verifier::new(self.roots(), crypto_provider()).map(Arc::new);
        let verifier = self.verifier.get_or_init(new).clone();
        let verifier = verifier
            .ok_or_else(|| failed("the host trusts no certificate; check SSL_CERT_FILE"))?;
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(failed)?;
        let mut config =
            builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
        config.alpn_protocols = protocols;
        let name = ServerName::try_from(host.to_owned()).map_err(failed)?;
        let secured = TlsConnector::from(Arc::new(config)).connect(name, stream).await;
        secured.map_err(|error| failed(format_args!("TLS with {host} failed: {error}; the gate trusts what the host does, or SSL_CERT_FILE")))
    }
}
