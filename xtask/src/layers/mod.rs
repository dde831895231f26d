//! `cargo xtask layers`: the rules of the design that a program can check. docs/architecture.md has the reasons.

mod circles;
mod crates;

use std::fs;
use std::path::Path;

use crate::Result;
use crate::lab::root;

/// What the domain must not name, since it does no I/O and knows no engine's flags.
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

/// What the core must not name: it decides by what a runtime can do.
const RUNTIMES: &[&str] = &[
    "Runtime::Api",
    "Runtime::Cli",
    "Runtime::Native",
    "Runtime::Kube",
    "Docker",
    "docker",
    "Podman",
    "podman",
    "Kubernetes",
    "kube",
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
    for (sources, words, rule) in
        [(&domain, IMPURE, "must stay pure"), (&core, RUNTIMES, "may name no runtime")]
    {
        for Source { path, code } in sources {
            let found = words.iter().filter(|word| code.contains(**word));
            faults.extend(found.map(|word| format!("{path} {rule}, but has {word}")));
        }
    }
    faults.extend(examples_beyond_the_public_api()?);
    for package in fs::read_dir(root().join("crates"))? {
        faults.extend(circles::find(&sources(&package?.file_name().to_string_lossy())?));
    }
    faults.extend(in_one_file("Task's methods", &["impl Task {"], &core));
    let readers = facade.iter().chain(&core).chain(&engine);
    faults.extend(in_one_file("reading the process's variables", VARIABLES, readers));
    if faults.is_empty() { Ok(()) } else { Err(faults.join("\n").into()) }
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
