//! Verifying a server's certificate. As for curl, it may also be one of the trusted roots itself.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};

/// The object identifier of a subject's common name, with its tag and length.
const COMMON_NAME: [u8; 5] = [6, 3, 0x55, 4, 3];

#[derive(Debug)]
pub struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl Verifier {
    /// `None` if there is no root that can be read.
    pub fn new(
        roots: &[CertificateDer<'static>],
        provider: Arc<rustls::crypto::CryptoProvider>,
    ) -> Option<Self> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let usual = WebPkiServerVerifier::builder_with_provider(store.into(), provider).build();
        Some(Self { usual: usual.ok()?, roots: roots.into() })
    }
}

/// Whether the library's only objection can be to a self-signed certificate as such. It checks the dates before either.
fn is_about_self_signing(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::Other(OtherError(cause))) => {
            cause.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
        }
        Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }) => true,
        _ => false,
    }
}

/// Whether a certificate is for `name`. Its common name counts if it has no other.
fn is_for(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    let Ok(parsed) = webpki::EndEntityCert::try_from(certificate) else { return false };
    if parsed.verify_is_valid_for_subject_name(name).is_ok() {
        return true;
    }
    let (subject, name) = (parsed.subject(), name.to_str());
    let is_the_name = |at: usize| match &subject[at + COMMON_NAME.len()..] {
        [_tag, length, rest @ ..] => rest
            .get(..usize::from(*length))
            .is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes())),
        _ => false,
    };
    parsed.valid_dns_names().next().is_none()
        && memchr::memmem::find_iter(subject, &COMMON_NAME).any(is_the_name)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            Err(error)
                if is_about_self_signing(&error)
                    && self.roots.iter().any(|root| root == certificate)
                    && is_for(certificate, name) =>
            {
                Ok(ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
