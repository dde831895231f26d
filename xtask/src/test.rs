//! `cargo xtask test`: the tests that need nothing, the conformance suite on each runtime, and Python's.

use std::collections::BTreeMap;
use std::fs;
use std::panic::resume_unwind;
use std::process::Command;

use crate::Result;
use crate::lab::{Lab, Running, cargo, is_root, read, require, root, run as execute, target_dir};
use crate::python;
use crate::report::Report;

/// The targets that a suite runs, and what must stay up meanwhile.
type Prepared = (&'static str, Vec<Running>);
type Prepare = fn(&Lab) -> Result<Prepared>;

const SUITES: &[(&str, Prepare)] = &[
    ("native", native),
    ("native-root", native_as_root),
    ("native-image", native_with_images),
    ("docker", docker),
    ("podman", podman),
    ("gvisor", gvisor),
    ("restarts", restarts),
];

pub fn run(only: Option<&str>, filter: &[&str]) -> Result {
    let wanted = |name: &str| only.is_none_or(|only| only.split(',').any(|wanted| wanted == name));
    let runtimes = SUITES.iter().map(|suite| suite.0);
    let names: Vec<&str> =
        ["unit", "example", "kube", "python", "harnesses"].into_iter().chain(runtimes).collect();
    if let Some(unknown) = only.and_then(|only| only.split(',').find(|name| !names.contains(name)))
    {
        return Err(format!("there is no suite {unknown}: choose from {}", names.join(", ")).into());
    }
    let mut report = Report::default();
    if wanted("unit") {
        let tests = ["test", "--locked", "--workspace", "--all-features", "--no-fail-fast", "--"];
        report.add(
            "unit",
            Ok(execute(cargo(&tests).args(filter).env("SANDBOX_TEST_TARGETS", "none"))),
        );
    }
    let lab = Lab::open()?;
    let suite = conformance_program()?;
    if wanted("example") {
        report.add("example", own_runtime(&lab));
    }
    let conform = |name: &str, prepare: Prepare, report: &mut Report| {
        if wanted(name) {
            eprintln!("preparing the {name} suite");
            let outcome = prepare(&lab)
                .map(|(targets, _running)| run_conformance(&lab, &suite, targets, filter));
            report.add(name, outcome);
            for (why, count) in take_skipped(&lab) {
                report.add(&format!("{name}, {count} of its cases"), Err(why.into()));
            }
        }
    };
    SUITES.iter().for_each(|(name, prepare)| conform(name, *prepare, &mut report));
    // Python's suites use one core, and the cluster's mostly waits, so they run side by side.
    std::thread::scope(|scope| {
        let in_python = scope.spawn(|| {
            let package = wanted("python").then(|| python::test_package(&lab, filter));
            (package, wanted("harnesses").then(|| python::test_harnesses(&lab, filter)))
        });
        conform("kube", kube, &mut report);
        let (package, harnesses) = in_python.join().unwrap_or_else(|panic| resume_unwind(panic));
        package.into_iter().for_each(|outcome| report.add("python", outcome));
        harnesses.into_iter().for_each(|outcome| report.add("harnesses", outcome));
    });
    report.finish()
}

fn run_conformance(lab: &Lab, suite: &str, targets: &str, filter: &[&str]) -> Result {
    // A cluster is reached only from inside its own network namespace.
    let mut command =
        Command::new(if targets == "kube" { lab.0.join("kube/in") } else { "env".into() });
    command.arg(suite).args(["--test-threads", "4"]).args(filter).current_dir(root().join("tests"));
    execute(command.env("SANDBOX_TEST_TARGETS", targets).env("SANDBOX_TEST_LAB", &lab.0))
}

/// Builds the suite and the binary in one go, so that they share their dependencies, and puts the binary in the lab.
fn conformance_program() -> Result<String> {
    let build = [
        "test",
        "--locked",
        "--workspace",
        "--all-features",
        "--no-run",
        "--message-format",
        "json-render-diagnostics",
    ];
    let messages = read(cargo(&build).stderr(std::process::Stdio::inherit()))?;
    let built = |name: &str| {
        let artifacts = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let mut wanted = artifacts.filter(|artifact| {
            artifact["target"]["name"] == name
                && artifact["profile"]["test"] == (name == "conformance")
        });
        wanted
            .find_map(|artifact| artifact["executable"].as_str().map(String::from))
            .ok_or(format!("cargo did not build {name}"))
    };
    Lab::open()?.place(built("sandbox")?.as_ref(), "sandbox")?;
    Ok(built("conformance")?)
}

/// The example `own_runtime`, which the tests' build has made, runs its runtime through the public checks.
fn own_runtime(lab: &Lab) -> Result<Result> {
    require(&["bwrap"])?;
    user_namespaces()?;
    let home = tempfile::tempdir_in(lab.0.join("worlds"))?;
    let mut example = Command::new(target_dir().join("debug/examples/own_runtime"));
    let mut tests = cargo(&["test", "--locked", "--workspace", "--all-features"]);
    tests.args(["--test", "own_runtime", "--", "--ignored"]);
    Ok([&mut example, &mut tests]
        .into_iter()
        .try_for_each(|command| execute(command.env("XDG_DATA_HOME", home.path()))))
}

fn user_namespaces() -> Result {
    require(&["unshare"])?;
    read(Command::new("unshare").args(["--user", "--map-root-user", "--mount", "true"]))
        .map(drop)
        .map_err(|error| format!("user namespaces are forbidden: {error}").into())
}

/// Why cases of the last suite could not run, and how many for each reason.
fn take_skipped(lab: &Lab) -> BTreeMap<String, usize> {
    let (list, mut counts) = (lab.0.join("skipped"), BTreeMap::new());
    for why in fs::read_to_string(&list).unwrap_or_default().lines() {
        *counts.entry(why.into()).or_default() += 1;
    }
    let _ = fs::remove_file(list);
    counts
}

fn registry(lab: &Lab) -> Result<Running> {
    require(&["docker-registry", "htpasswd"])?;
    lab.start("registry")
}

/// For what only some of a suite's cases need. Those then say that they were skipped.
fn if_possible<T>(prepared: Result<T>) -> Option<T> {
    prepared.inspect_err(|error| eprintln!("some cases will be skipped: {error}")).ok()
}

fn native(_: &Lab) -> Result<Prepared> {
    require(&["python3", "curl", "pgrep"])?;
    user_namespaces()?;
    Ok((if is_root() { "native-user" } else { "native-self" }, vec![]))
}

fn native_as_root(lab: &Lab) -> Result<Prepared> {
    native(lab)?;
    if is_root() { Ok(("native-root", vec![])) } else { Err("it needs root".into()) }
}

fn native_with_images(lab: &Lab) -> Result<Prepared> {
    native_as_root(lab)?;
    require(&["newuidmap", "setpriv"])?;
    let registry = registry(lab)?;
    lab.images(&["registry"])?;
    Ok(("native-image", vec![registry]))
}

fn docker(lab: &Lab) -> Result<Prepared> {
    lab.docker()?;
    if_possible(read(&mut lab.script("hermes", &[])));
    Ok(("docker-api,docker-cli", Vec::from_iter(if_possible(registry(lab)))))
}

fn podman(lab: &Lab) -> Result<Prepared> {
    let mut running = vec![lab.podman()?];
    running.extend(if_possible(registry(lab)));
    Ok(("podman-api,podman-cli", running))
}

fn gvisor(lab: &Lab) -> Result<Prepared> {
    require(&["runsc"])?;
    let (running, host) = lab.private_docker()?;
    lab.images(&["gvisor", "docker", "-H", &host])?;
    Ok(("gvisor", vec![running]))
}

fn restarts(lab: &Lab) -> Result<Prepared> {
    Ok(("restarts-api,restarts-cli", vec![lab.private_docker()?.0]))
}

fn kube(lab: &Lab) -> Result<Prepared> {
    Ok(("kube", vec![lab.cluster()?]))
}
