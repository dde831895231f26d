//! Which crate may depend on which.

use serde_json::Value;

use crate::Result;
use crate::lab::{cargo, read};

/// Each crate, and the only crates of this workspace that it may depend on, without their prefix `sandbox-`.
const ALLOWED: &[(&str, &str)] = &[
    ("sandbox-domain", ""),
    ("sandbox-protocol", ""),
    ("sandbox-fs", "protocol"),
    ("sandbox-guest", "fs protocol"),
    ("sandbox-copy", "domain fs protocol"),
    ("sandbox-snapshots", "domain fs protocol"),
    ("sandbox-core", "domain protocol"),
    ("sandbox-gate", "domain fs protocol"),
    ("sandbox-engine", "domain fs protocol"),
    ("sandbox-images", "domain engine fs protocol"),
    ("runtime-bollard", "domain engine"),
    ("runtime-cli", "domain engine"),
    ("runtime-native", "domain engine fs images protocol"),
    ("runtime-kube", "domain"),
    ("runtime-own", "domain fs protocol"),
    ("runtime-fake", "domain protocol"),
    (
        "sandbox",
        "copy core domain fs gate guest protocol snapshots \
         runtime-bollard runtime-cli runtime-fake runtime-kube runtime-native runtime-own",
    ),
    ("sandbox-mcp", "sandbox"),
    ("sandbox-server", "sandbox"),
    ("sandbox-cli", "sandbox mcp server"),
    ("sandbox-python", "sandbox cli"),
    ("sandbox-tests", ""),
    ("xtask", ""),
];
/// None of these does I/O.
const DOMAIN_LIBRARIES: &[&str] = &[
    "async-trait",
    "base64",
    "futures-io",
    "hex",
    "imara-diff",
    "parse-dockerfile",
    "psl",
    "secrecy",
    "serde",
    "serde_json",
    "sha2",
    "strsim",
];

/// What the core may use beside those. The sources' check keeps Tokio's I/O out.
const CORE_LIBRARIES: &[&str] = &["futures-util", "tokio", "tokio-util", "tracing"];

/// The crates that `sandbox` stands in front of.
pub fn inner() -> impl Iterator<Item = &'static str> {
    ALLOWED.iter().map(|(name, _)| *name).filter(|name| *name != "sandbox")
}

pub fn faults() -> Result<Vec<String>> {
    let metadata: Value = serde_json::from_str(&read(&mut cargo(&[
        "metadata",
        "--format-version",
        "1",
        "--no-deps",
    ]))?)?;
    let (mut faults, mut binaries) = (Vec::new(), 0);
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let name = package["name"].as_str().unwrap_or_default();
        let (_, allowed) = ALLOWED
            .iter()
            .find(|(known, _)| *known == name)
            .ok_or(format!("{name} has no rule in xtask/src/layers/crates.rs"))?;
        binaries += package["targets"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|target| target["kind"][0] == "bin")
            .count();
        for dependency in package["dependencies"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|dependency| dependency["kind"] != "dev")
        {
            let used = dependency["name"].as_str().unwrap_or_default();
            let fine = if dependency["path"].is_string() {
                allowed.split(' ').any(|allowed| allowed == used.trim_start_matches("sandbox-"))
            } else {
                match name {
                    "sandbox-domain" => DOMAIN_LIBRARIES.contains(&used),
                    "sandbox-core" => [DOMAIN_LIBRARIES, CORE_LIBRARIES].concat().contains(&used),
                    _ => used != "rmcp" || name == "sandbox-mcp",
                }
            };
            if !fine {
                faults.push(format!("{name} may not depend on {used}"));
            }
        }
    }
    if binaries != 1 {
        faults.push("`cargo install --git` needs the workspace to have exactly one binary".into());
    }
    Ok(faults)
}
