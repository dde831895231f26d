//! `cargo xtask compat`: each release's sandboxes, and the examples in the last one's docs, work with today's build.

mod examples;
mod git;
mod hardening;
mod pair;
mod stored;
mod tasks;

use std::path::PathBuf;

use crate::Result;
use crate::fixture::Fixture;
use crate::install::install_from_git;
use crate::lab::{Lab, Running, run, target_dir};
use crate::report::{Outcome, Report};
use pair::Pair;

/// The commit of each release, oldest first.
const RELEASES: [&str; 2] = [FIRST_RELEASE, "0dbcfa4"];
/// It has neither snapshots nor rules.
const FIRST_RELEASE: &str = "2dfc84c";

const RUNTIMES: &[&str] =
    &["native", "docker-api", "docker-cli", "podman-api", "podman-cli", "kube"];

/// Runs the checks whose name has `filter` in it, or one of its parts between `|`.
pub fn check(filter: &str) -> Result {
    let lab = Lab::open()?;
    let new = lab.build(false)?;
    let is_wanted = |name: &str| filter.split('|').any(|part| name.contains(part));
    let mut report = Report::default();
    for release in RELEASES {
        let mut check = |what: &str, runtime: &str, check: &dyn Fn(&Pair) -> Result| {
            let name = format!("{release}: {what}, on {runtime}");
            let run = |(_running, env): (_, Variables)| {
                let env: Vec<_> = env.iter().map(|(name, value)| (*name, value.as_str())).collect();
                let old = build_release(&lab, release)?;
                check(&Pair { fixture: Fixture::new(&lab, "compat", &new, &env)?, old, release })
            };
            if is_wanted(&name) {
                report.run(&name, || Outcome::of(prepare(&lab, runtime), run));
            }
        };
        for runtime in RUNTIMES {
            check("a running sandbox", runtime, &|pair| stored::running(pair, runtime));
            check("a stopped sandbox", runtime, &|pair| stored::stopped(pair, runtime));
        }
        for runtime in ["native", "docker-api"] {
            check("a mounted repository", runtime, &git::mount);
            if release == FIRST_RELEASE {
                check("a swapped link", runtime, &hardening::swapped_link);
            } else {
                check("a task's own defaults", runtime, &|pair| tasks::defaults(pair, runtime));
                check("a copy", runtime, &git::copy);
                check("rules and an env file", runtime, &tasks::rules_and_env_file);
            }
        }
        if release == FIRST_RELEASE {
            check("Hermes's cache", "docker-api", &hardening::hermes_cache);
        }
    }
    let [.., last] = RELEASES;
    let tree = examples::export(&lab, last)?;
    for (what, check) in examples::CHECKS {
        let name = format!("{last}: the examples {what}");
        if is_wanted(&name) {
            report.run(&name, || check(&lab, tree.path()));
        }
    }
    report.finish()
}

/// Builds a release's binary, unless that is built already, and puts it in the lab.
fn build_release(lab: &Lab, release: &str) -> Result<PathBuf> {
    let prefix = target_dir().join("releases").join(release);
    if !prefix.join("bin/sandbox").exists() {
        // In a shared directory, cargo would take today's crates for the release's where their versions are the same.
        let build_dir = tempfile::tempdir_in(target_dir())?;
        run(install_from_git(&prefix, &build_dir.path().join("target"), "dev")
            .args(["--rev", release]))?;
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
