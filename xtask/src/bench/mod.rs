//! `cargo xtask bench`: measures `sandbox` beside its peers, in one run. It prints Markdown.

mod agent;
mod chart;
mod features;
mod footprint;
mod git;
mod images;
mod large_home;
mod latency;
mod network;
mod python;
mod serve;
mod snapshots;
mod table;
mod tasks;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::fixture::Fixture;
use crate::lab::{Lab, Running, read, target_dir};
use table::Row;

const IMAGE: &str = "sandbox-lab/debian";
/// The shell state that every measured command must restore and save.
const STATE: &str = "cd /tmp; export PROJECT=demo; greet() { echo hello; }; alias ll='ls -l'";

type Part = fn(&Bench) -> Result<Vec<Row>>;

/// The parts, by the names that choose them.
const PARTS: [(&str, Part); 12] = [
    ("commands", latency::measure),
    ("peers", latency::beside_peers),
    ("images", images::measure),
    ("snapshots", snapshots::measure),
    ("git", git::measure),
    ("network", network::measure),
    ("agent", agent::measure),
    ("python", python::measure),
    ("features", features::measure),
    ("tasks", tasks::measure),
    ("serve", serve::measure),
    ("footprint", footprint::measure),
];

struct Bench {
    lab: Lab,
    binary: PathBuf,
    /// The address of the lab's own Docker. It stores images as users' do, on overlay2, which the machine's may not.
    docker_host: String,
    _docker: Running,
    wheel: OnceCell<()>,
}

/// Measured times, in milliseconds.
#[derive(Default, Clone)]
struct Samples(Vec<f64>);

impl Samples {
    fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
            .get((sorted.len() * percent).div_ceil(100).saturating_sub(1))
            .copied()
            .unwrap_or(f64::NAN)
    }

    fn median(&self) -> f64 {
        self.percentile(50)
    }
}

/// Runs a stopwatch program, and reads the last line that it prints.
fn stopwatch(command: &mut Command) -> Result<(Samples, Value)> {
    let json: Value = serde_json::from_str(read(command)?.lines().last().unwrap_or_default())?;
    Ok((Samples(serde_json::from_value(json["millis"].clone())?), json))
}

/// Times the library, or `program` if there is one.
fn timings(fixture: &Fixture, count: usize, pause_millis: u32, program: &[&str]) -> Command {
    fixture.program(
        target_dir().join("release/examples/timings"),
        &[&[&*count.to_string(), &pause_millis.to_string()], program].concat(),
    )
}

impl Bench {
    fn new() -> Result<Self> {
        let lab = Lab::open()?;
        let binary = lab.build(true)?;
        let (docker, docker_host) = lab.private_docker()?;
        lab.images(&["all", "docker", "-H", &docker_host])?;
        Ok(Self { lab, binary, docker_host, _docker: docker, wheel: OnceCell::new() })
    }

    /// A fixture with no sandbox yet.
    fn empty_fixture(&self, name: &str, env: &[(&str, &str)]) -> Result<Fixture> {
        let env = [&[("DOCKER_HOST", &*self.docker_host)], env].concat();
        Fixture::new(&self.lab, name, &self.binary, &env)
    }

    fn fixture(&self, name: &str, env: &[(&str, &str)]) -> Result<Fixture> {
        let fixture = self.empty_fixture(name, env)?;
        read(&mut fixture.sandbox(&["exec", STATE]))?;
        Ok(fixture)
    }

    fn on_docker(&self, name: &str) -> Result<Fixture> {
        self.fixture(name, &[("SANDBOX_IMAGE", IMAGE)])
    }

    /// Installs a release build of the Python package in these venvs.
    fn install_package(&self, venvs: &[&str]) -> Result {
        if self.wheel.set(()).is_ok() {
            read(&mut self.lab.script("python", &["wheel", "release"]))?;
        }
        read(&mut self.lab.script("python", &[&["venv"], venvs].concat())).map(drop)
    }
}

/// Runs the parts with these names, or all if there is none.
pub fn run(names: &[&str]) -> Result {
    let known = PARTS.map(|(name, _)| name);
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(format!("the benchmark has no part {name:?}, only {}", known.join(", ")).into());
    }
    let bench = Bench::new()?;
    table::print_heading();
    for (name, measure) in PARTS {
        if names.is_empty() || names.contains(&name) {
            table::print(measure(&bench).map_err(|error| format!("{name}: {error}"))?);
        }
    }
    let format =
        "Docker {{.ServerVersion}} on {{.Driver}}, Linux {{.KernelVersion}}, {{.NCPU}} cores";
    let engine =
        read(Command::new("docker").args(["-H", &bench.docker_host, "info", "-f", format]))?;
    let cpu = std::fs::read_to_string("/proc/cpuinfo")?
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1.to_owned()));
    println!("\n{engine} ({}). {}.", cpu.unwrap_or_default(), latency::PEERS.join(", "));
    Ok(())
}
