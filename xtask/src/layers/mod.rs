//! `cargo xtask layers`: the rules of the design that a program can check. docs/architecture.md has the reasons.

mod circles;
mod crates;

use std::fs;
use std::path::Path;

use crate::Result;
use crate::lab::root;

/// What neither the domain nor the core may name, since they do no I/O. Nor may the protocol, which has only messages and framing.
const IO: &[&str] = &[
    "std::fs",
    "std::env",
    "std::net",
    "std::process",
    "tokio::fs",
    "tokio::net",
    "tokio::process",
    "path::absolute",
    ".canonicalize()",
    ".exists()",
    ".metadata()?",
    ".read_dir()",
];
/// What else the domain must not name, since it reads no clock and knows no engine's flags.
const IMPURE: &[&str] = &["std::thread", "SystemTime", "Instant", "--cap-", "--mount"];
/// What only looks like a forbidden word: a file format with one of its flags, and constants.
const HARMLESS: &[&str] = &["Dockerfile", "dockerfile", "RUN --mount", "std::env::consts"];
/// Each is a directory of this name in the domain, and another in the core.
const FEATURES: &[&str] = &[
    "build",
    "lifecycle",
    "mounts",
    "network",
    "repository",
    "runtime",
    "session",
    "snapshot",
    "state",
    "working_copy",
];
/// The signs of a walker, an atomic write, a lock or a rotating log. Only `sandbox-fs` has those.
const FILE_HANDLING: &[&str] = &[
    "Dir::read_from",
    "Dir::new(",
    ".persist(",
    "\"part\"",
    "TryLockError",
    "flock(",
    "try_lock_shared",
];
/// Words for which the field has its own: timeout, maximum, background job, store and so on.
const JARGON: &[&str] = &[
    "PATIENCE", "Patience", "MOST_", "LONGEST_", "LARGEST_", "Chore", "Errand", "Shelf", "Stamp",
    "_folder(",
];

/// What the core must not name: it decides by what a runtime can do, and Hermes is the settings reader's business.
const RUNTIMES: &[&str] = &[
    "Hermes",
    "hermes",
    "Runtime::Api",
    "Runtime::Cli",
    "Runtime::Native",
    "Runtime::Kube",
    "Docker",
    "docker",
    "Podman",
    "podman",
    "Kubernetes",
    " kube ",
    "\"kube",
    " native",
    "\"native",
];
/// The ways to read the process's variables.
const VARIABLES: &[&str] = &["env::var", "env::home_dir", "env::temp_dir", "env::{", "getenv"];

/// A file of a crate, without its comments and its tests.
#[derive(Clone)]
struct Source {
    /// From `crates`.
    path: String,
    code: String,
}

pub fn check() -> Result {
    let mut faults = crates::faults()?;
    let (domain, core) = (sources("sandbox-domain")?, sources("sandbox-core")?);
    let (facade, engine) = (sources("sandbox")?, sources("sandbox-engine")?);
    faults.extend(forbid(&domain, &[IO, IMPURE].concat(), "must stay pure"));
    faults.extend(forbid(&core, IO, "may do no I/O"));
    faults.extend(forbid(&core, RUNTIMES, "may name no runtime"));
    faults.extend(forbid(&sources("sandbox-protocol")?, IO, "has only messages and framing"));
    faults.extend(examples_beyond_the_public_api()?);
    for package in fs::read_dir(root().join("crates"))? {
        faults.extend(rules_of_every_crate(&package?.file_name().to_string_lossy())?);
    }
    for (package, feature) in
        FEATURES.iter().flat_map(|feature| [("domain", feature), ("core", feature)])
    {
        if !root().join(format!("crates/sandbox-{package}/src/{feature}/mod.rs")).exists() {
            faults.push(format!("sandbox-{package} has no directory for the feature {feature}"));
        }
    }
    faults.extend(in_one_file("Task's methods", &["impl Task {"], &core));
    let readers = facade.iter().chain(&core).chain(&engine);
    faults.extend(in_one_file("reading the process's variables", VARIABLES, readers));
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n").into()) }
}

fn rules_of_every_crate(package: &str) -> Result<Vec<String>> {
    let sources = sources(package)?;
    let mut faults = forbid(&sources, JARGON, "must use plain words");
    faults.extend(circles::find(&sources));
    if package != "sandbox-fs" {
        faults.extend(forbid(&sources, FILE_HANDLING, "must leave file handling to sandbox-fs"));
    }
    let top = fs::read_to_string(root().join("crates").join(package).join("src/lib.rs"))?;
    let first_comment: String = top.lines().map_while(|line| line.strip_prefix("//!")).collect();
    if !first_comment.contains("Start at") {
        faults.push(format!(
            "the first doc comment of {package} must say where to start, with \"Start at\""
        ));
    }
    Ok(faults)
}

/// A fault for each of `words` in each of `sources`.
fn forbid(sources: &[Source], words: &[&str], rule: &str) -> Vec<String> {
    let mut faults = Vec::new();
    for Source { path, code } in sources {
        let code = HARMLESS.iter().fold(code.clone(), |code, word| code.replace(word, ""));
        let found = words.iter().filter(|word| code.contains(**word));
        faults.extend(found.map(|word| format!("{path} {rule}, but has {word}")));
    }
    faults
}

/// An example can name all that its crate depends on, and all that is hidden from the docs. A user cannot rely on those.
fn examples_beyond_the_public_api() -> Result<Vec<String>> {
    let mut private: Vec<String> = crates::inner().map(|name| name.replace('-', "_")).collect();
    private.push("::internal".into());
    for Source { code, .. } in ["sandbox-domain", "sandbox-core", "sandbox"]
        .map(sources)
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .concat()
    {
        private.extend(code.split("#[doc(hidden)]").skip(1).filter_map(hidden_call));
    }
    let mut faults = Vec::new();
    for example in fs::read_dir(root().join("crates/sandbox/examples"))? {
        let path = example?.path();
        let code = code_of(&path)?;
        let found = private.iter().filter(|word| code.contains(*word));
        faults.extend(found.map(|word| format!("{} may not use {word}", path.display())));
    }
    Ok(faults)
}

/// How a call of the function that `item` begins with is written. `new` is too common a name to go by.
fn hidden_call(item: &str) -> Option<String> {
    let (name, rest) = item.lines().nth(1)?.split_once("fn ")?.1.split_once('(')?;
    match name {
        _ if rest.trim_start_matches('&').starts_with("self") => Some(format!(".{name}(")),
        "new" => Some("sandbox::Error::new(".into()),
        _ => Some(format!("::{name}(")),
    }
}

fn in_one_file<'a>(
    what: &str,
    signs: &[&str],
    sources: impl IntoIterator<Item = &'a Source>,
) -> Option<String> {
    let has_it = |source: &&Source| signs.iter().any(|sign| source.code.contains(sign));
    let files: Vec<_> = sources.into_iter().filter(has_it).map(|source| &source.path).collect();
    (files.len() != 1).then(|| format!("exactly one file is the place for {what}, not {files:?}"))
}

fn sources(package: &str) -> Result<Vec<Source>> {
    let crates = root().join("crates");
    let (mut sources, mut paths) = (Vec::new(), vec![crates.join(package).join("src")]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                paths.push(entry?.path());
            }
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let name = path.strip_prefix(&crates)?.display().to_string();
            sources.push(Source { path: name, code: code_of(&path)? });
        }
    }
    Ok(sources)
}

fn code_of(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let before_tests = text.split("#[cfg(test)]\nmod tests").next().unwrap_or_default();
    let lines = before_tests.lines().filter(|line| !line.trim_start().starts_with("//"));
    Ok(lines.collect::<Vec<_>>().join("\n"))
}
