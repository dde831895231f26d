//! The Python package, and its adapters beside the harnesses' own Docker backends.

use std::process::Command;

use super::latency::{Rows, interleave};
use super::{Bench, IMAGE, Verdict, stopwatch};
use crate::fixture::Fixture;
use crate::lab::{read, root};
use crate::{Result, python};

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    python::install(&bench.lab, "release", &["package", "hermes", "inspect"])?;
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
        ("`subprocess.run`", timed(&docker, "package", &["subprocess"])),
        ("Python's `exec`, Docker", timed(&docker, "package", &["exec"])),
        ("Python's `exec`, native", timed(&native, "package", &["exec"])),
        ("its Docker backend", timed(&native, "hermes", &["hermes", "docker", IMAGE])),
        ("Hermes's `terminal` tool", timed(&native, "hermes", &["hermes", "ours", IMAGE])),
    ])?;
    let mut evaluations = Rows::new();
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
    Ok(vec![
        compare(&calls, (1, 0), "at most 1.5 ×", 1.5),
        compare(&calls, (2, 0), "at most 1.5 ×", 1.5),
        compare(&calls, (4, 3), "10 × quicker", 0.1),
        compare(&evaluations, (1, 0), "ahead of it", 1.0),
        compare(&evaluations, (2, 0), "ahead of it", 1.0),
    ])
}

/// Judges the ratio of two rows' medians against `most`.
pub fn compare(rows: &Rows, pair: (usize, usize), target: &'static str, most: f64) -> Verdict {
    let [(name, ours), (peer, theirs)] =
        [pair.0, pair.1].map(|at| (rows[at].0, rows[at].1.median()));
    let ratio = ours / theirs;
    let times = if most > 1.0 {
        format!("{ratio:.2} ×")
    } else {
        format!("{:.1} × quicker", 1.0 / ratio)
    };
    let found = if ours < 1000.0 {
        format!("{times} ({ours:.2} against {theirs:.2} ms)")
    } else {
        format!("{times} ({:.1} against {:.1} s)", ours / 1000.0, theirs / 1000.0)
    };
    Verdict::new(&format!("{name} against {peer}"), target, found, ratio <= most)
}
