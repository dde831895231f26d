//! The rules for who may depend on whom. docs/architecture.md has the reasons.

use serde_json::Value;

use crate::Result;
use crate::lab::{cargo, read, root};

/// Each crate, and the only crates of this workspace that it may depend on.
const ALLOWED: &[(&str, &[&str])] = &[
    ("sandbox-domain", &[]),
    ("sandbox-protocol", &[]),
    ("sandbox-guest", &["sandbox-protocol"]),
    ("sandbox-core", &["sandbox-domain", "sandbox-protocol"]),
    ("sandbox-engine", &["sandbox-domain"]),
    ("runtime-bollard", &["sandbox-domain", "sandbox-engine"]),
    ("runtime-cli", &["sandbox-domain", "sandbox-engine"]),
    ("runtime-native", &["sandbox-domain", "sandbox-protocol"]),
    ("runtime-kube", &["sandbox-domain"]),
    ("runtime-fake", &["sandbox-domain", "sandbox-protocol"]),
    (
        "sandbox",
        &[
            "sandbox-core",
            "sandbox-domain",
            "sandbox-guest",
            "sandbox-protocol",
            "runtime-bollard",
            "runtime-cli",
            "runtime-native",
            "runtime-kube",
            "runtime-fake",
        ],
    ),
    ("sandbox-cli", &["sandbox"]),
    ("sandbox-tests", &[]),
    ("xtask", &[]),
];
/// None of these does I/O.
const DOMAIN_LIBRARIES: &[&str] =
    &["async-trait", "futures-io", "secrecy", "serde", "serde_json", "sha2", "thiserror"];
const IMPURE: &[&str] = &[
    "std::fs",
    "std::env",
    "std::net",
    "std::process",
    "std::thread",
    "SystemTime",
    "Instant",
    ".exists()",
    ".canonicalize()",
    "--cap-",
    "--mount",
];

pub fn check() -> Result {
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
            .ok_or(format!("{name} has no rule in xtask/src/layers.rs"))?;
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
                allowed.contains(&used)
            } else {
                name != "sandbox-domain" || DOMAIN_LIBRARIES.contains(&used)
            };
            faults.extend((!fine).then(|| format!("{name} may not depend on {used}")));
        }
    }
    faults
        .extend((binaries != 1).then(|| {
            "`cargo install --git` needs the workspace to have exactly one binary".into()
        }));
    for file in std::fs::read_dir(root().join("crates/sandbox-domain/src"))? {
        let path = file?.path();
        let source = std::fs::read_to_string(&path)?;
        faults.extend(
            IMPURE
                .iter()
                .filter(|word| source.contains(**word))
                .map(|word| format!("{} must stay pure, but has {word}", path.display())),
        );
    }
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n").into()) }
}
