//! The task's own certificate authority, which only its sandbox trusts.
//!
//! The guest adds it to the system's bundle, unless the root is read-only or the guest is not root. Programs also find
//! it through `SSL_CERT_FILE`, `CURL_CA_BUNDLE`, `REQUESTS_CA_BUNDLE`, `PIP_CERT`, `GIT_SSL_CAINFO`,
//! `NODE_EXTRA_CA_CERTS`, `CARGO_HTTP_CAINFO`, `AWS_CA_BUNDLE`, `GRPC_DEFAULT_SSL_ROOTS_FILE_PATH`, `APT_CONFIG`,
//! `SYSTEM_WGETRC` and `JAVA_TOOL_OPTIONS`, which Java announces on stderr. A caller's own bundle or
//! `JAVA_TOOL_OPTIONS` is merged with ours.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::{Durability, write_atomic};
use tracing::warn;

use crate::outbound::crypto_provider;

/// The authority's key, in PKCS #8. It is kept so that a program that has read the roots can go on after a gate's death.
const KEY_FILE: &str = "authority-1.key";
/// How far a sandbox's clock may be from the host's, either way.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(30 * 24 * 60 * 60);

type Root = CertifiedIssuer<'static, KeyPair>;

pub struct Authority {
    key_file: Option<PathBuf>,
    root: OnceLock<Result<Root>>,
}

fn unusable(error: impl std::fmt::Display) -> Error {
    let message = format!("the gate cannot make a certificate: {error}");
    warn!("{message}");
    Error::new(ErrorKind::StartFailed, message, "try again")
}

impl Authority {
    pub fn new(dir: Option<&Path>) -> Self {
        Self { key_file: dir.map(|dir| dir.join(KEY_FILE)), root: OnceLock::new() }
    }

    pub fn certificate(&self) -> Result<CertificateDer<'static>> {
        Ok(self.root()?.der().clone())
    }

    /// A TLS server's configuration with a new certificate for `name`, which costs less than a handshake.
    pub fn server_for(
        &self,
        name: &HostName,
        protocol: Option<Vec<u8>>,
    ) -> Result<Arc<ServerConfig>> {
        let mut params = CertificateParams::new([name.to_string()]).map_err(unusable)?;
        let now = date_time_ymd(1970, 1, 1) + UNIX_EPOCH.elapsed().unwrap_or_default();
        (params.not_before, params.not_after) = (now - MAX_CLOCK_SKEW, now + MAX_CLOCK_SKEW);
        params.distinguished_name.push(DnType::CommonName, "the sandbox's gate");
        // Python 3.13 refuses a certificate without key identifiers and key usage.
        (params.is_ca, params.use_authority_key_identifier_extension) = (IsCa::ExplicitNoCa, true);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate().map_err(unusable)?;
        let certificate = params.signed_by(&key, self.root()?).map_err(unusable)?;
        let builder = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(unusable)?;
        let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let mut config = builder
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], key)
            .map_err(unusable)?;
        (config.alpn_protocols, config.send_tls13_tickets) = (Vec::from_iter(protocol), 0);
        Ok(Arc::new(config))
    }

    fn root(&self) -> Result<&Root> {
        let make = || {
            let mut params = CertificateParams::default();
            (params.not_before, params.not_after) =
                (date_time_ymd(2020, 1, 1), date_time_ymd(2120, 1, 1));
            params.distinguished_name.push(DnType::CommonName, "this sandbox's own authority");
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            CertifiedIssuer::self_signed(params, self.key()?).map_err(unusable)
        };
        self.root.get_or_init(make).as_ref().map_err(Clone::clone)
    }

    fn key(&self) -> Result<KeyPair> {
        let stored = self
            .key_file
            .as_ref()
            .and_then(|file| KeyPair::try_from(std::fs::read(file).ok()?).ok());
        if let Some(key) = stored {
            return Ok(key);
        }
        let key = KeyPair::generate().map_err(unusable)?;
        if let Some(file) = &self.key_file
            && let Err(error) = write_atomic(file, key.serialized_der(), Durability::Unsynced)
        {
            // Without the file, the next gate has another key, and new commands trust that.
            warn!(?file, %error, "the gate cannot store its authority's key");
        }
        Ok(key)
    }
}
