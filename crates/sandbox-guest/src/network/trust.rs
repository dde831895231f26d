//! Making the sandbox's programs trust the gate's certificates, with no change to the image.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use sandbox_fs::{Durability, write_atomic};
use sha1::{Digest, Sha1};

use crate::best_effort::best_effort;
use crate::storage::state_files::{self, HOMES};

/// Where Debian and Alpine, Fedora, SUSE and others keep their roots.
const USUAL_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// The variables that name a bundle. Most replace a program's roots, so the bundle holds the usual ones too.
const BUNDLE_VARIABLES: [&str; 9] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
const END: &str = "-----END CERTIFICATE-----";

pub struct Trust {
    pub variables: Vec<(String, String)>,
    files: [(PathBuf, Vec<u8>); 4],
}

impl Trust {
    /// Prepares the files and variables that add `roots`. `env` has the image's variables, which may name roots of its own.
    pub fn new(roots: &str, env: &BTreeMap<String, String>) -> Self {
        let named = BUNDLE_VARIABLES.iter().filter_map(|name| env.get(*name).map(String::as_str));
        let usual = USUAL_BUNDLES.into_iter().find(|path| Path::new(path).exists());
        let own = named.chain(usual).filter_map(|path| state_files::read(path.as_ref()).ok());
        let text: String = own
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .chain([roots.into()])
            .collect();
        let bodies = text.split(BEGIN).skip(1).filter_map(|rest| rest.split_once(END));
        let mut certificates: Vec<&str> = bodies.map(|(body, _)| body.trim()).collect();
        certificates.sort_unstable();
        certificates.dedup();

        let [bundle, keystore, apt, wget] = ["roots.pem", "roots.jks", "apt.conf", "wgetrc"]
            .map(|name| format!("{HOMES}/trust-{name}"));
        let mut variables =
            Vec::from(BUNDLE_VARIABLES.map(|name| (name.to_owned(), bundle.clone())));
        let for_java =
            env.get("JAVA_TOOL_OPTIONS").map(|own| format!("{own} ")).unwrap_or_default();
        variables.push((
            "JAVA_TOOL_OPTIONS".into(),
            format!("{for_java}-Djavax.net.ssl.trustStore={keystore}"),
        ));
        variables.push(("APT_CONFIG".into(), apt.clone()));
        let apts_own =
            env.get("APT_CONFIG").map(|own| format!("#include \"{own}\";\n")).unwrap_or_default();
        // With GnuTLS, wget heeds no variable for its roots.
        variables.push(("SYSTEM_WGETRC".into(), wget.clone()));
        let wgets_own = state_files::read(
            env.get("SYSTEM_WGETRC").map_or("/etc/wgetrc", String::as_str).as_ref(),
        );
        let for_wget =
            [wgets_own.unwrap_or_default(), format!("\nca_certificate = {bundle}\n").into_bytes()];
        let pem: String =
            certificates.iter().map(|body| format!("{BEGIN}\n{body}\n{END}\n")).collect();
        let files = [
            (apt.into(), format!("{apts_own}Acquire::https::CaInfo \"{bundle}\";\n").into_bytes()),
            (wget.into(), for_wget.concat()),
            (bundle.into(), pem.into_bytes()),
            (keystore.into(), java_keystore(&certificates)),
        ];
        Self { variables, files }
    }

    pub fn write(&self) -> io::Result<()> {
        state_files::make_homes_dir();
        for (path, content) in &self.files {
            write_atomic(path, content, Durability::Unsynced)?;
            fs::set_permissions(path, Permissions::from_mode(0o644))?;
        }
        Ok(())
    }

    /// Writes the files again if one is missing, since root in the sandbox can delete them.
    pub fn restore(&self) {
        if self.files.iter().any(|(path, _)| !path.exists()) {
            best_effort(self.write());
        }
    }
}

/// A JKS file with Java's usual password. Every version of Java reads that format.
fn java_keystore(certificates: &[&str]) -> Vec<u8> {
    let decode = |body: &&str| {
        base64::engine::general_purpose::STANDARD.decode(body.replace(char::is_whitespace, "")).ok()
    };
    let certificates: Vec<Vec<u8>> = certificates.iter().filter_map(decode).collect();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let (magic, version, trusted_certificate, no_date) = (0xfeed_feed, 2, 2u32, 0u64);
    let mut file = [magic, version, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (index, certificate) in certificates.iter().enumerate() {
        file.extend(trusted_certificate.to_be_bytes());
        file.extend(text(&format!("root-{index}")));
        file.extend(no_date.to_be_bytes());
        file.extend(text("X.509"));
        file.extend((certificate.len() as u32).to_be_bytes());
        file.extend(certificate);
    }
    let password: Vec<u8> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    // The format salts its checksum with these words.
    let checksum = Sha1::digest([&password[..], b"Mighty Aphrodite", &file].concat());
    file.extend(checksum);
    file
}
