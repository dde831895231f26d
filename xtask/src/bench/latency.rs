//! How long a trivial command takes. The contenders are interleaved, so that a slow minute hits them all.

use std::process::Command;

use super::{Bench, IMAGE, Samples, Verdict, stopwatch, timings};
use crate::Result;
use crate::lab::{read, root};

pub const PEERS: [&str; 2] = ["hermes-agent==0.19.0", "swe-rex==1.4.0"];
const ROUNDS: usize = 5;
/// The pause between commands: far less than an agent takes to think, and enough for a spare shell to start.
const PAUSE_MILLIS: u32 = 10;
/// Defines as many shell functions as nvm or conda leave.
const FUNCTIONS: &str = r#"for n in $(seq 200); do
    eval "tool_$n() { $(for step in 1 2 3 4 5 6; do echo 'if [ -n "${1-}" ]; then printf "%s\n" "$1" | sed s/a/b/; fi'; done); }"
done"#;

pub const LOCAL: &str = "local bash";
pub const LIBRARY: &str = "library, Docker";
pub const CLI: &str = "`sandbox exec`, Docker";
pub const DOCKER_EXEC: &str = "`docker exec`";
pub const HERMES: &str = "Hermes Agent";
pub const SWEREX_SHELL: &str = "SWE-ReX, shell";
pub const SWEREX_EXECUTE: &str = "SWE-ReX, no shell state";
const LOCAL_PAUSED: &str = "local bash, 10 ms apart";
const LIBRARY_PAUSED: &str = "library, Docker, 10 ms apart";
const EMPTY_STATE: &str = "library, native, 100 ms apart";
const LARGE_STATE: &str = "the same with 100 KB of functions";
const DOCKER_RUN: &str = "`docker run --rm --init`";
const RUN: &str = "`sandbox run`, Docker";
const RUN_NATIVE: &str = "`sandbox run`, native";
const LIBRARY_KUBE: &str = "library, Kubernetes";
const KUBECTL: &str = "`kubectl exec`";

pub type Rows = Vec<(&'static str, Samples)>;

/// Runs each stopwatch once in each round, and gathers its samples.
pub fn interleave(mut contenders: Vec<(&'static str, Command)>) -> Result<Rows> {
    let mut rows: Rows = contenders.iter().map(|(name, _)| (*name, Samples::default())).collect();
    for _ in 0..ROUNDS {
        for ((_, command), (_, samples)) in contenders.iter_mut().zip(&mut rows) {
            samples.0.extend(stopwatch(command)?.0.0);
        }
    }
    Ok(rows)
}

pub fn measure(bench: &Bench) -> Result<(Rows, Vec<Verdict>)> {
    let docker = bench.on_docker("docker")?;
    let native = bench.fixture("native", &[])?;
    let id = docker.id("default")?;
    let (sandbox, bash) = (&*bench.binary.to_string_lossy(), ["bash", "-c", "true"]);
    let large_state = bench.fixture("large_state", &[])?;
    read(&mut large_state.sandbox(&["exec", FUNCTIONS]))?;
    // With the daemon out of its sight, root takes the way that every other user does.
    let mut through_an_exec = docker.program("unshare", &["--pid", "--fork"]);
    let direct = timings(&docker, 200, 0, &[]);
    through_an_exec.arg(direct.get_program()).args(direct.get_args());
    let mut contenders = vec![
        (LOCAL, timings(&docker, 200, 0, &bash)),
        (LIBRARY, direct),
        ("library, Docker, through an exec", through_an_exec),
        ("library, native", timings(&native, 200, 0, &[])),
        (LOCAL_PAUSED, timings(&docker, 60, PAUSE_MILLIS, &bash)),
        (LIBRARY_PAUSED, timings(&docker, 60, PAUSE_MILLIS, &[])),
        (EMPTY_STATE, timings(&native, 10, 100, &[])),
        (LARGE_STATE, timings(&large_state, 10, 100, &[])),
        (CLI, timings(&docker, 100, 0, &[sandbox, "exec", "true"])),
        ("`sandbox exec`, native", timings(&native, 100, 0, &[sandbox, "exec", "true"])),
        (DOCKER_EXEC, timings(&docker, 10, 0, &[&["docker", "exec", &id], &bash[..]].concat())),
        (DOCKER_RUN, timings(&docker, 3, 0, &["docker", "run", "--rm", "--init", IMAGE, "true"])),
        (RUN, timings(&docker, 3, 0, &[sandbox, "run", "true"])),
        (RUN_NATIVE, timings(&native, 20, 0, &[sandbox, "run", "true"])),
    ];
    if !bench.quick {
        let (python, script) = (install_peers(bench)?, root().join("xtask/peers/peers.py"));
        for (name, peer, count) in [
            (HERMES, "hermes", "10"),
            (SWEREX_SHELL, "swerex-shell", "10"),
            (SWEREX_EXECUTE, "swerex-execute", "50"),
        ] {
            contenders.push((
                name,
                docker.program(&python, &[&script.to_string_lossy(), peer, count, IMAGE]),
            ));
        }
    }
    let mut rows = interleave(contenders)?;
    if !bench.quick {
        rows.extend(on_a_cluster(bench)?);
    }
    let verdicts = judge(&rows);
    Ok((rows, verdicts))
}

fn install_peers(bench: &Bench) -> Result<std::path::PathBuf> {
    let venv = bench.lab.0.join("peers");
    if !venv.exists() {
        read(Command::new("python3").args(["-m", "venv"]).arg(&venv))?;
    }
    read(
        Command::new(venv.join("bin/python"))
            .args(["-m", "pip", "install", "--quiet", "aiohttp"])
            .args(PEERS),
    )?;
    Ok(venv.join("bin/python"))
}

fn on_a_cluster(bench: &Bench) -> Result<Rows> {
    let _cluster = bench.lab.cluster()?;
    let kubeconfig = bench.lab.0.join("kube/state/least.kubeconfig").display().to_string();
    let fixture = bench.fixture(
        "kube",
        &[
            ("KUBECONFIG_AS", &kubeconfig),
            ("SANDBOX_NETWORK", "on"),
            ("SANDBOX_RUNTIME", "kube"),
            ("SANDBOX_IMAGE", &format!("localhost/{IMAGE}:1")),
        ],
    )?;
    let verbs: [&[&str]; 5] =
        [&["exec", "true"], &["exec", "true"], &["stop"], &["exec", "true"], &["rm", "--purge"]];
    let mut calls = Vec::new();
    for (what, verb) in ["create", "attach", "stop", "wake", "purge"].into_iter().zip(verbs) {
        let log = fixture
            .sandbox(
                &[&[verb[0], "--task", "counted", "--relay=false", "--verbose"], &verb[1..]]
                    .concat(),
            )
            .output()?
            .stderr;
        calls.push(format!(
            "{what} {}",
            String::from_utf8_lossy(&log).matches("cluster call").count()
        ));
    }
    println!("Calls to the cluster's API: {}.\n", calls.join(", "));
    let id = fixture.id("default")?;
    let kubectl =
        ["kubectl", "exec", id.split('/').next().unwrap_or_default(), "--", "bash", "-c", "true"];
    interleave(vec![
        (LIBRARY_KUBE, timings(&fixture, 200, 0, &[])),
        (KUBECTL, timings(&fixture, 10, 0, &kubectl)),
    ])
}

fn judge(rows: &Rows) -> Vec<Verdict> {
    let median = |name: &str| rows.iter().find(|row| row.0 == name).map(|row| row.1.median());
    let quickest_peer = [DOCKER_EXEC, HERMES, SWEREX_SHELL, SWEREX_EXECUTE]
        .into_iter()
        .min_by(|a, b| median(a).unwrap_or(f64::MAX).total_cmp(&median(b).unwrap_or(f64::MAX)));
    let targets = [
        (LIBRARY, LOCAL, "at most 1.3 ×", 1.3),
        (LARGE_STATE, EMPTY_STATE, "at most 2 ×", 2.0),
        (LIBRARY_PAUSED, LOCAL_PAUSED, "at most 1.5 ×", 1.5),
        (LIBRARY, quickest_peer.unwrap_or(DOCKER_EXEC), "ahead of this quickest peer", 1.0),
        (CLI, DOCKER_EXEC, "14 × quicker", 1.0 / 14.0),
        (RUN, DOCKER_RUN, "at most 1.2 ×", 1.2),
        (RUN_NATIVE, DOCKER_RUN, "15 × quicker", 1.0 / 15.0),
        (LIBRARY_KUBE, KUBECTL, "10 × quicker", 0.1),
    ];
    let verdict = |(ours, theirs, target, most): (_, _, _, f64)| {
        let ratio = median(ours)? / median(theirs)?;
        let found = if most > 1.0 {
            format!("{ratio:.2} ×")
        } else {
            format!("{:.1} × quicker", 1.0 / ratio)
        };
        Some(Verdict::new(&format!("{ours} against {theirs}"), target, found, ratio <= most))
    };
    targets.into_iter().filter_map(verdict).collect()
}
