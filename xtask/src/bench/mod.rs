//! `cargo xtask bench`: measures `sandbox` beside its peers, in one run. It prints Markdown.

mod agent;
mod chart;
mod footprint;
mod git;
mod images;
mod large_home;
mod latency;
mod network;
mod python;
mod serve;
mod snapshots;
mod tasks;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::fixture::Fixture;
use crate::lab::{Lab, read, root, target_dir};

const IMAGE: &str = "sandbox-lab/debian";
/// The shell state that every measured command must restore and save.
const STATE: &str = "cd /tmp; export PROJECT=demo; greet() { echo hello; }; alias ll='ls -l'";

struct Bench {
    lab: Lab,
    binary: PathBuf,
    /// Leaves out what is slow to set up: the Python peers, the cluster and the hundred sandboxes.
    quick: bool,
}

/// One line of the table of targets.
struct Verdict {
    measure: String,
    target: &'static str,
    found: String,
    met: bool,
}

impl Verdict {
    fn new(measure: &str, target: &'static str, found: String, met: bool) -> Self {
        Self { measure: measure.into(), target, found, met }
    }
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
    fn new(quick: bool) -> Result<Self> {
        let lab = Lab::open()?;
        lab.docker()?;
        Ok(Self { binary: lab.build(true)?, lab, quick })
    }

    fn fixture(&self, name: &str, env: &[(&str, &str)]) -> Result<Fixture> {
        let fixture = Fixture::new(&self.lab, name, &self.binary, env)?;
        read(&mut fixture.sandbox(&["exec", STATE]))?;
        Ok(fixture)
    }

    fn on_docker(&self, name: &str) -> Result<Fixture> {
        self.fixture(name, &[("SANDBOX_IMAGE", IMAGE)])
    }
}

/// Prints the table of times. The others are compared with the first row.
fn print_rows(rows: &latency::Rows) {
    println!(
        "| `true` by | median, ms | 99th percentile, ms | × local bash | samples |\n|---|--:|--:|--:|--:|"
    );
    for (name, samples) in rows {
        println!(
            "| {name} | {:.2} | {:.2} | {:.1} | {} |",
            samples.median(),
            samples.percentile(99),
            samples.median() / rows[0].1.median(),
            samples.0.len()
        );
    }
}

fn print_verdicts(verdicts: Vec<Verdict>) {
    println!("\n| measure | target | found | met |\n|---|---|---|---|");
    for Verdict { measure, target, found, met } in verdicts {
        println!("| {measure} | {target} | {found} | {} |", if met { "yes" } else { "**no**" });
    }
}

pub fn run_python() -> Result {
    python::measure(&Bench::new(true)?).map(print_verdicts)
}

pub fn run_snapshots() -> Result {
    snapshots::measure(&Bench::new(true)?).map(print_verdicts)
}

pub fn run_git() -> Result {
    git::measure(&Bench::new(true)?).map(print_verdicts)
}

pub fn run_network() -> Result {
    network::measure(&Bench::new(true)?).map(print_verdicts)
}

pub fn run_agent() -> Result {
    agent::measure(&Bench::new(true)?).map(print_verdicts)
}

pub fn run_images() -> Result {
    images::measure(&Bench::new(true)?).map(print_verdicts)
}

pub fn run_tasks() -> Result {
    tasks::measure(&Bench::new(true)?).map(print_verdicts)
}

pub fn run_serve() -> Result {
    serve::measure(&Bench::new(true)?).map(print_verdicts)
}

pub fn run(quick: bool) -> Result {
    let bench = Bench::new(quick)?;
    let (rows, mut verdicts) = latency::measure(&bench)?;
    print_rows(&rows);
    verdicts.extend(footprint::measure(&bench)?);
    verdicts.push(large_home::measure(&bench)?);
    print_verdicts(verdicts);
    if !quick {
        std::fs::write(root().join("docs/latency.svg"), chart::draw(&rows))?;
        for measure in [
            images::measure,
            snapshots::measure,
            git::measure,
            network::measure,
            agent::measure,
            python::measure,
            tasks::measure,
            serve::measure,
        ] {
            print_verdicts(measure(&bench)?);
        }
    }
    let engine = read(Command::new("docker").args([
        "info",
        "--format",
        "Docker {{.ServerVersion}} on {{.Driver}}, Linux {{.KernelVersion}}, {{.NCPU}} cores",
    ]))?;
    let cpu = std::fs::read_to_string("/proc/cpuinfo")?
        .lines()
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1.to_owned()));
    println!("\n{engine} ({}). {}.", cpu.unwrap_or_default(), latency::PEERS.join(", "));
    Ok(())
}
