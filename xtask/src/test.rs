//! `cargo xtask test`: the tests that need nothing, the conformance suite on each runtime, and Python's.

use std::collections::BTreeMap;
use std::fs;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::Result;
use crate::lab::{Lab, Running, cargo, is_root, read, require, root, run as execute, target_dir};
use crate::python;
use crate::report::{Outcome, Report};

/// The targets that a suite runs, and what must stay up meanwhile.
type Prepared = (&'static str, Vec<Running>);

enum Suite {
    /// The conformance cases, on what this function starts.
    Conformance(fn(&Lab) -> Result<Prepared>),
    /// A function that runs its own tests, with a filter.
    Other(fn(&Lab, &[&str]) -> Outcome),
}

/// Every suite. Those of one group share an engine or cargo's build directory, so they run one after another.
///
/// The longest groups come first. That also puts the cluster, which load troubles most, beside the lightest suites.
const GROUPS: &[&[(&str, Suite)]] = &[
    &[
        ("unit", Suite::Other(unit)),
        ("example", Suite::Other(own_runtime)),
        ("python", Suite::Other(python::test_package)),
        ("harnesses", Suite::Other(python::test_harnesses)),
        ("docker", Suite::Conformance(docker)),
    ],
    &[("kube", Suite::Conformance(kube))],
    &[("serve", Suite::Other(python::test_server))],
    &[("podman", Suite::Conformance(podman))],
    &[("gvisor", Suite::Conformance(gvisor)), ("restarts", Suite::Conformance(restarts))],
    &[("native", Suite::Conformance(native))],
    &[("native-image", Suite::Conformance(native_with_images))],
    &[("native-root", Suite::Conformance(native_as_root))],
];
/// A suite often waits for its engine or for a time-out, and a second one uses the cores meanwhile.
const GROUPS_AT_ONCE: usize = 2;

pub fn run(only: Option<&str>, filter: &[&str]) -> Result {
    let names: Vec<&str> = GROUPS.iter().copied().flatten().map(|suite| suite.0).collect();
    let wanted = only.map_or_else(|| names.clone(), |only| only.split(',').collect());
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(name)) {
        return Err(format!("there is no suite {unknown}: choose from {}", names.join(", ")).into());
    }
    let lab = Lab::open()?;
    let program = build_conformance(&lab)?;
    let next = AtomicUsize::new(0);
    let work = || {
        let mut report = Report::default();
        let groups = std::iter::from_fn(|| GROUPS.get(next.fetch_add(1, Relaxed)).copied());
        for (name, suite) in groups.flatten().filter(|suite| wanted.contains(&suite.0)) {
            report.run(name, || match suite {
                Suite::Other(run) => run(&lab, filter),
                Suite::Conformance(prepare) => match prepare(&lab) {
                    Ok((targets, _running)) => {
                        run_cases(conformance(&lab, &program, targets).args(filter))
                    }
                    Err(why) => Outcome::Skipped(why.to_string()),
                },
            });
        }
        report
    };
    let mut report = Report::default();
    std::thread::scope(|scope| {
        for worker in [(); GROUPS_AT_ONCE].map(|()| scope.spawn(work)) {
            report.append(worker.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
    });
    report.finish()
}

/// A call of the conformance suite's `program`, for these targets.
pub fn conformance(lab: &Lab, program: &Path, targets: &str) -> Command {
    // A cluster is reached only from inside its own network namespace.
    let mut command =
        Command::new(if targets == "kube" { lab.0.join("kube/in") } else { "env".into() });
    command.arg(program).args(["--test-threads", "4"]).current_dir(root().join("tests"));
    command.env("SANDBOX_TEST_TARGETS", targets).env("SANDBOX_TEST_LAB", &lab.0);
    command
}

/// Runs the conformance suite. It counts as skipped if no case failed, and some could not run.
pub fn run_cases(suite: &mut Command) -> Outcome {
    let reasons = match skip_reasons(suite) {
        Ok(reasons) => reasons,
        Err(error) => return Outcome::Failed(error.to_string()),
    };
    let mut counts = BTreeMap::<&str, usize>::new();
    reasons.lines().for_each(|why| *counts.entry(why).or_default() += 1);
    let skipped: Vec<_> =
        counts.iter().map(|(why, count)| format!("{count} of its cases, since {why}")).collect();
    if skipped.is_empty() { Outcome::Passed } else { Outcome::Skipped(skipped.join("; ")) }
}

/// Runs the conformance suite, and gives a line for each case that it skipped.
fn skip_reasons(suite: &mut Command) -> Result<String> {
    let list = tempfile::NamedTempFile::new()?;
    execute(suite.env("SANDBOX_TEST_SKIPPED", list.path()))?;
    Ok(fs::read_to_string(list)?)
}

/// Builds the suite and the binary in one go, so that they share their dependencies, and puts the binary in the lab.
pub fn build_conformance(lab: &Lab) -> Result<PathBuf> {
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
            .find_map(|artifact| artifact["executable"].as_str().map(PathBuf::from))
            .ok_or(format!("cargo did not build {name}"))
    };
    lab.place(&built("sandbox")?, "sandbox")?;
    Ok(built("conformance")?)
}

fn unit(_: &Lab, filter: &[&str]) -> Outcome {
    let tests = ["test", "--locked", "--workspace", "--all-features", "--no-fail-fast", "--"];
    execute(cargo(&tests).args(filter).env("SANDBOX_TEST_TARGETS", "none")).into()
}

/// Runs the example `own_runtime`, which the tests' build has made, and the tests of the public checks.
fn own_runtime(lab: &Lab, _filter: &[&str]) -> Outcome {
    Outcome::of(require(&["bwrap"]).and_then(|()| user_namespaces()), |()| {
        let home = tempfile::tempdir_in(lab.0.join("worlds"))?;
        let mut example = Command::new(target_dir().join("debug/examples/own_runtime"));
        execute(example.env("XDG_DATA_HOME", home.path()))?;
        let mut tests = cargo(&["test", "--locked", "--workspace", "--all-features"]);
        tests.args(["--test", "own_runtime", "--", "--ignored"]);
        execute(tests.env("XDG_DATA_HOME", home.path()))
    })
}

fn user_namespaces() -> Result {
    require(&["unshare"])?;
    read(Command::new("unshare").args(["--user", "--map-root-user", "--mount", "true"]))
        .map(drop)
        .map_err(|error| format!("user namespaces are forbidden: {error}").into())
}

/// Starts a registry for one suite. Its name is the first word of the suite's targets.
fn registry(lab: &Lab, name: &str) -> Result<Running> {
    require(&["docker-registry", "htpasswd"])?;
    lab.start("registry", &[name])
}

/// Only warns of a failure to prepare what just some of a suite's cases need. Those then say that they were skipped.
fn if_possible<T>(prepared: Result<T>) -> Option<T> {
    prepared.inspect_err(|error| eprintln!("some cases will be skipped: {error}")).ok()
}

fn native(lab: &Lab) -> Result<Prepared> {
    require(&["python3", "curl", "pgrep"])?;
    user_namespaces()?;
    if_possible(read(&mut lab.script("git", &[])));
    if_possible(read(&mut lab.script("agents", &[])));
    Ok((if is_root() { "native-user" } else { "native-self" }, vec![]))
}

fn native_as_root(lab: &Lab) -> Result<Prepared> {
    native(lab)?;
    if is_root() { Ok(("native-root", vec![])) } else { Err("it needs root".into()) }
}

fn native_with_images(lab: &Lab) -> Result<Prepared> {
    native_as_root(lab)?;
    require(&["newuidmap", "setpriv"])?;
    let registry = registry(lab, "native")?;
    lab.images(&["registry"])?;
    // One case compares builds with Docker's.
    if_possible(lab.docker());
    Ok(("native-image", vec![registry]))
}

fn docker(lab: &Lab) -> Result<Prepared> {
    lab.docker()?;
    if_possible(read(&mut lab.script("hermes", &[])));
    if_possible(read(&mut lab.script("git", &[])));
    if_possible(read(&mut lab.script("agents", &[])));
    Ok(("docker-api,docker-cli", Vec::from_iter(if_possible(registry(lab, "docker")))))
}

fn podman(lab: &Lab) -> Result<Prepared> {
    let running = [Some(lab.podman()?), if_possible(registry(lab, "podman"))];
    Ok(("podman-api,podman-cli", running.into_iter().flatten().collect()))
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
    if_possible(python::install_clients(lab, &["e2b"]));
    Ok(("kube", vec![lab.cluster()?]))
}
