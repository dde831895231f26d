//! How long a trivial command takes. The contenders are interleaved, so that a slow minute hits them all.

use std::process::Command;

use super::{Bench, IMAGE, Row, Samples, chart, stopwatch, timings};
use crate::Result;
use crate::fixture::Fixture;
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
pub const LIBRARY: &str = "a command by the library, Docker";
pub const CLI: &str = "`sandbox exec true`, Docker";
const DOCKER_EXEC: &str = "`docker exec`";
pub const DOCKER_RUN: &str = "`docker run --rm --init`";
const BASH: [&str; 3] = ["bash", "-c", "true"];

/// Each contender's name and times.
pub type Timings = Vec<(&'static str, Samples)>;

/// Runs each stopwatch once in each round, and gathers its samples.
pub fn interleave(mut contenders: Vec<(&'static str, Command)>) -> Result<Timings> {
    let mut rows: Timings =
        contenders.iter().map(|(name, _)| (*name, Samples::default())).collect();
    for _ in 0..ROUNDS {
        for ((_, command), (_, samples)) in contenders.iter_mut().zip(&mut rows) {
            samples.0.extend(stopwatch(command)?.0.0);
        }
    }
    Ok(rows)
}

/// The rows that compare these pairs of contenders, ours first, by their medians.
pub fn compare(timings: &Timings, pairs: &[(usize, usize)]) -> Vec<Row> {
    let row = |&(ours, theirs): &(usize, usize)| {
        let medians = [ours, theirs].map(|at| timings[at].1.median());
        Row::times(timings[ours].0, timings[theirs].0, medians)
    };
    pairs.iter().map(row).collect()
}

fn docker_exec(docker: &Fixture) -> Result<Command> {
    let id = docker.id("default")?;
    Ok(timings(docker, 10, 0, &[&["docker", "exec", &id], &BASH[..]].concat()))
}

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let docker = bench.on_docker("docker")?;
    let native = bench.fixture("native", &[])?;
    let sandbox = &*bench.binary.to_string_lossy();
    let large_state = bench.fixture("large_state", &[])?;
    read(&mut large_state.sandbox(&["exec", FUNCTIONS]))?;
    // With the daemon out of its sight, root takes the way that every other user does.
    let mut through_an_exec = docker.program("unshare", &["--pid", "--fork"]);
    let direct = timings(&docker, 200, 0, &[]);
    through_an_exec.arg(direct.get_program()).args(direct.get_args());
    let docker_run = |flags: &[&str]| {
        timings(
            &docker,
            3,
            0,
            &[&["docker", "run", "--rm", "--init"], flags, &[IMAGE, "true"]].concat(),
        )
    };
    let times = interleave(vec![
        (LOCAL, timings(&docker, 200, 0, &BASH)),
        (LIBRARY, direct),
        ("the same where the caller is not the daemon's root", through_an_exec),
        ("a command by the library, native", timings(&native, 200, 0, &[])),
        (LOCAL, timings(&docker, 60, PAUSE_MILLIS, &BASH)),
        ("commands 10 ms apart, Docker", timings(&docker, 60, PAUSE_MILLIS, &[])),
        ("one with none", timings(&native, 10, 100, &[])),
        ("a command with 100 KB of shell functions", timings(&large_state, 10, 100, &[])),
        (CLI, timings(&docker, 100, 0, &[sandbox, "exec", "true"])),
        ("`sandbox exec true`, native", timings(&native, 100, 0, &[sandbox, "exec", "true"])),
        (DOCKER_EXEC, docker_exec(&docker)?),
        (DOCKER_RUN, docker_run(&[])),
        ("the same with `--network none`, as ours has", docker_run(&["--network", "none"])),
        ("`sandbox run true`, Docker", timings(&docker, 3, 0, &[sandbox, "run", "true"])),
    ])?;
    let pairs = [(1, 0), (2, 0), (3, 0), (5, 4), (7, 6), (8, 10), (9, 10), (13, 11), (13, 12)];
    Ok(compare(&times, &pairs))
}

/// The peers that take long to set up. It also draws the README's chart.
pub fn beside_peers(bench: &Bench) -> Result<Vec<Row>> {
    let docker = bench.on_docker("peers")?;
    let (python, script) = (install_peers(bench)?, root().join("xtask/peers/peers.py"));
    let peer =
        |name, count| docker.program(&python, &[&script.to_string_lossy(), name, count, IMAGE]);
    let times = interleave(vec![
        (LIBRARY, timings(&docker, 200, 0, &[])),
        ("Hermes Agent", peer("hermes", "10")),
        ("SWE-ReX, shell", peer("swerex-shell", "10")),
        ("SWE-ReX, no shell state", peer("swerex-execute", "50")),
        (LOCAL, timings(&docker, 200, 0, &BASH)),
        (CLI, timings(&docker, 100, 0, &[&bench.binary.to_string_lossy(), "exec", "true"])),
        (DOCKER_EXEC, docker_exec(&docker)?),
    ])?;
    std::fs::write(root().join("docs/latency.svg"), chart::draw(&times))?;
    let mut rows = compare(&times, &[(0, 1), (0, 2), (0, 3)]);
    rows.extend(compare(&on_a_cluster(bench)?, &[(0, 1)]));
    Ok(rows)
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

fn on_a_cluster(bench: &Bench) -> Result<Timings> {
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
    let id = fixture.id("default")?;
    let kubectl =
        ["kubectl", "exec", id.split('/').next().unwrap_or_default(), "--", "bash", "-c", "true"];
    interleave(vec![
        ("a command by the library, Kubernetes", timings(&fixture, 200, 0, &[])),
        ("`kubectl exec`", timings(&fixture, 10, 0, &kubectl)),
    ])
}
