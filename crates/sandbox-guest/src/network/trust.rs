//! Making the sandbox's programs trust the gate's certificates.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use sandbox_fs::{Durability, write_atomic};
use sha1::{Digest, Sha1};

use super::system_bundle::{self, SystemBundle};
use crate::best_effort::best_effort;
use crate::storage::state_files::{self, HOMES};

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
    /// The bundle that the variables name.
    pem: String,
    /// The option that names Java's keystore.
    java_option: String,
    system_bundle: SystemBundle,
}

impl Trust {
    /// Prepares the files and variables that add `roots`. `env` has the image's variables, which may name roots of its own.
    pub fn new(roots: &str, env: &BTreeMap<String, String>) -> Self {
        let named = BUNDLE_VARIABLES.iter().filter_map(|name| env.get(*name).map(String::as_str));
        let own = named.filter_map(|path| state_files::read(path.as_ref()).ok());
        let text: String = own
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .chain([system_bundle::own_roots(), roots.into()])
            .collect();
        let mut certificates = Vec::from_iter(certificates_in(&text));
        certificates.sort_unstable();
        certificates.dedup();

        let [bundle, keystore, apt, wget] = ["roots.pem", "roots.jks", "apt.conf", "wgetrc"]
            .map(|name| format!("{HOMES}/trust-{name}"));
        let mut variables =
            Vec::from(BUNDLE_VARIABLES.map(|name| (name.to_owned(), bundle.clone())));
        let for_java =
            env.get("JAVA_TOOL_OPTIONS").map(|own| format!("{own} ")).unwrap_or_default();
        let java_option = format!("-Djavax.net.ssl.trustStore={keystore}");
        variables.push(("JAVA_TOOL_OPTIONS".into(), format!("{for_java}{java_option}")));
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
        let pem: String = certificates.iter().copied().map(as_pem).collect();
        let files = [
            (apt.into(), format!("{apts_own}Acquire::https::CaInfo \"{bundle}\";\n").into_bytes()),
            (wget.into(), for_wget.concat()),
            (bundle.into(), pem.clone().into_bytes()),
            (keystore.into(), java_keystore(&certificates)),
        ];
        let system_bundle = SystemBundle::new(certificates_in(roots).map(as_pem).collect());
        Self { variables, files, pem, java_option, system_bundle }
    }

    /// Adds our roots to a call's own value of one of the variables. `start` is where a relative path starts.
    pub fn merge_into(&self, name: &str, value: &mut String, start: &Path) {
        if name == "JAVA_TOOL_OPTIONS" && !value.contains(&self.java_option) {
            *value = format!("{value} {}", self.java_option).trim_start().into();
        } else if BUNDLE_VARIABLES.contains(&name) {
            // A file that is not there yet must not cost the command our roots.
            let own = state_files::read(&start.join(&*value)).unwrap_or_default();
            let own: String = certificates_in(&String::from_utf8_lossy(&own)).map(as_pem).collect();
            let merged = own + &self.pem;
            let path =
                format!("{HOMES}/trust-{}.pem", sandbox_fs::hex(&Sha1::digest(&merged)[..8]));
            if Path::new(&path).exists() || write_public(path.as_ref(), merged.as_bytes()).is_ok() {
                *value = path;
            }
        }
    }

    pub fn write(&self) -> io::Result<()> {
        state_files::make_homes_dir();
        // Where that cannot be written, the variables still serve most programs.
        best_effort(self.system_bundle.update());
        self.files.iter().try_for_each(|(path, content)| write_public(path, content))
    }

    /// Leaves the system's bundle as it is.
    pub fn by_variables_alone(self) -> Self {
        Self { system_bundle: SystemBundle::new(Vec::new()), ..self }
    }

    /// Writes the files again if one is missing, since root in the sandbox can delete them.
    pub fn restore(&self) {
        if self.files.iter().any(|(path, _)| !path.exists()) {
            best_effort(self.write());
        }
        best_effort(self.system_bundle.update());
    }
}

fn write_public(path: &Path, content: &[u8]) -> io::Result<()> {
    write_atomic(path, content, Durability::Unsynced)?;
    fs::set_permissions(path, Permissions::from_mode(0o644))
}

/// The base64 of each certificate in `text`.
fn certificates_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(BEGIN).skip(1).filter_map(|rest| Some(rest.split_once(END)?.0.trim()))
}

fn as_pem(body: &str) -> String {
    format!("{BEGIN}\n{body}\n{END}\n")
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
