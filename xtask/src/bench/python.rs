//! The Python package, and its adapters beside the harnesses' own Docker backends.

use std::process::Command;

use super::latency::{Timings, compare, interleave};
use super::{Bench, IMAGE, Row, stopwatch};
use crate::fixture::Fixture;
use crate::lab::{read, root};
use crate::{Result, python};

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    bench.install_package(&["package", "hermes", "inspect"])?;
    read(&mut bench.lab.script("python", &["compose"]))?;
    let docker = bench.on_docker("python")?;
    let native = bench.fixture("python-native", &[])?;
    let timed = |fixture: &Fixture, venv: &str, arguments: &[&str]| -> Command {
        let mut command = fixture.program(python::program(&bench.lab, venv, "python"), &[]);
        command.arg(root().join("xtask/peers/from_python.py")).args(arguments);
        command.env("DOCKER_CONFIG", bench.lab.0.join("python/docker"));
        command
    };
    let calls = interleave(vec![
        ("`subprocess.run` of bash", timed(&docker, "package", &["subprocess"])),
        ("Python's `exec`, Docker", timed(&docker, "package", &["exec"])),
        ("Python's `exec`, native", timed(&native, "package", &["exec"])),
        ("its Docker backend", timed(&native, "hermes", &["hermes", "docker", IMAGE])),
        ("Hermes's `terminal` tool", timed(&native, "hermes", &["hermes", "ours", IMAGE])),
    ])?;
    let mut evaluations = Timings::new();
    for (name, provider) in
        [("its Docker provider", "docker"), ("Inspect, 50 samples", "sandbox-rs")]
    {
        let (samples, _) =
            stopwatch(&mut timed(&native, "inspect", &["inspect", provider, IMAGE]))?;
        evaluations.push((name, samples));
    }
    let no_daemon = [("SANDBOX_RUNTIME", "native"), ("SANDBOX_IMAGE", IMAGE)];
    let with_image = bench.fixture("python-images", &no_daemon)?;
    let mut natively = timed(&with_image, "inspect", &["inspect", "sandbox-rs", IMAGE]);
    natively.env("DOCKER_HOST", "unix:///nonexistent");
    evaluations.push(("Inspect, 50 samples, with no daemon", stopwatch(&mut natively)?.0));
    let mut burst = Timings::new();
    for (name, runner) in [
        ("100 private sandboxes at once from Python, native", "ours"),
        ("100 `docker run --rm --init`", "docker"),
    ] {
        burst.push((
            name,
            stopwatch(&mut timed(&with_image, "package", &["burst", runner, IMAGE]))?.0,
        ));
    }
    let mut rows = compare(&calls, &[(1, 0), (2, 0), (4, 3)]);
    rows.extend(compare(&burst, &[(0, 1)]));
    rows.extend(compare(&evaluations, &[(1, 0), (2, 0)]));
    Ok(rows)
}
