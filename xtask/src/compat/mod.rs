//! `cargo xtask compat`: what was written for a release, or stored by it, works with today's build.

mod hardening;
mod stored;
mod surface;
mod tasks;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::fixture::Fixture;
use crate::install::install_from_git;
use crate::lab::{Lab, Running, read, run, target_dir};
use crate::report::{Outcome, Report};

/// The commit of each release.
const RELEASES: [&str; 2] = [FIRST_RELEASE, "0dbcfa4"];
/// It has a program in `tests/releases`, and neither snapshots nor rules.
const FIRST_RELEASE: &str = "2dfc84c";

const RUNTIMES: &[&str] =
    &["native", "docker-api", "docker-cli", "podman-api", "podman-cli", "kube"];

/// Today's binary and a release's, on one state directory.
struct Pair {
    fixture: Fixture,
    old: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    Old,
    New,
}

impl Pair {
    fn command(&self, version: Version, arguments: &[&str]) -> Command {
        match version {
            Version::Old => self.fixture.program(&self.old, arguments),
            Version::New => self.fixture.sandbox(arguments),
        }
    }

    fn ok(&self, version: Version, arguments: &[&str]) -> Result<String> {
        read(&mut self.command(version, arguments))
            .map_err(|error| format!("{arguments:?}: {error}").into())
    }

    /// The exit code and the JSON, also of a call that fails.
    fn json(&self, version: Version, arguments: &[&str]) -> Result<(Option<i32>, Value)> {
        let (verb, rest) = arguments.split_at(if arguments[0] == "job" { 2 } else { 1 });
        let output = self.command(version, verb).arg("--json").args(rest).output()?;
        let json = serde_json::from_slice(&output.stdout);
        Ok((output.status.code(), json.map_err(|error| format!("{arguments:?}: {error}"))?))
    }
}

fn ensure(holds: bool, otherwise: impl Into<String>) -> Result {
    if holds { Ok(()) } else { Err(otherwise.into().into()) }
}

/// Runs the checks whose name has `filter` in it.
pub fn check(filter: &str) -> Result {
    let lab = Lab::open()?;
    let new = lab.build(false)?;
    let mut report = Report::default();
    for release in RELEASES {
        let old = build_release(&lab, release)?;
        let pair_on = |runtime: &str| -> Result<(Option<Running>, Pair)> {
            let (running, env) = prepare(&lab, runtime)?;
            let env: Vec<_> = env.iter().map(|(name, value)| (*name, value.as_str())).collect();
            Ok((
                running,
                Pair { fixture: Fixture::new(&lab, "compat", &new, &env)?, old: old.clone() },
            ))
        };
        let mut check = |what: &str, runtime: &str, check: &dyn Fn(&Pair) -> Result| {
            let name = format!("{release}: {what}, on {runtime}");
            if name.contains(filter) {
                report
                    .run(&name, || Outcome::of(pair_on(runtime), |(_running, pair)| check(&pair)));
            }
        };
        for runtime in RUNTIMES {
            check("sandboxes", runtime, &|pair| stored::check(pair, runtime));
        }
        if release != FIRST_RELEASE {
            for runtime in ["native", "docker-api"] {
                check("a task's own defaults", runtime, &|pair| tasks::defaults(pair, runtime));
                check("rules and an env file", runtime, &tasks::rules_and_env_file);
            }
            continue;
        }
        let program = target_dir().join(format!("debug/examples/release-{release}"));
        check("library", "native", &|pair| run(&mut pair.fixture.program(&program, &[])));
        check("flags", "native", &surface::flags);
        check("MCP tools", "native", &surface::tools);
        check("JSON", "native", &surface::json);
        for runtime in ["native", "docker-api"] {
            check("a swapped link", runtime, &hardening::swapped_link);
        }
        check("rules and an older guest", "native", &hardening::rules);
        check("Hermes's cache", "docker-api", &hardening::hermes_cache);
    }
    report.finish()
}

fn build_release(lab: &Lab, release: &str) -> Result<PathBuf> {
    let prefix = target_dir().join("releases").join(release);
    if !prefix.join("bin/sandbox").exists() {
        run(install_from_git(&prefix).args(["--rev", release]))?;
    }
    lab.place(&prefix.join("bin/sandbox"), &format!("sandbox-{release}"))
}

type Variables = Vec<(&'static str, String)>;

/// Starts what `runtime` needs, and gives the variables that choose it.
fn prepare(lab: &Lab, runtime: &str) -> Result<(Option<Running>, Variables)> {
    let in_lab = |path: &str| lab.0.join(path).display().to_string();
    let (engine, adapter) = runtime.split_once('-').unwrap_or((runtime, runtime));
    let mut env = vec![("SANDBOX_RUNTIME", adapter.to_owned())];
    let running = match engine {
        "docker" => {
            lab.docker()?;
            env.push(("SANDBOX_IMAGE", "sandbox-lab/debian".into()));
            None
        }
        "podman" => {
            env.push(("SANDBOX_IMAGE", "localhost/sandbox-lab/debian".into()));
            env.push(match adapter {
                "api" => ("DOCKER_HOST", format!("unix://{}", in_lab("podman/api.sock"))),
                _ => ("SANDBOX_ENGINE_BINARY", in_lab("podman/podman")),
            });
            Some(lab.podman()?)
        }
        "kube" => {
            env.push(("SANDBOX_IMAGE", "localhost/sandbox-lab/debian:1".into()));
            env.push(("KUBECONFIG_AS", in_lab("kube/state/least.kubeconfig")));
            env.push(("SANDBOX_NETWORK", "on".into()));
            return Ok((Some(lab.cluster()?), env));
        }
        _ => None,
    };
    env.push(("SANDBOX_NETWORK", "off".into()));
    Ok((running, env))
}
