//! Images on the native runtime: a start beside other tools with no daemon, and 500 sandboxes at once.

use std::process::Stdio;

use super::latency::interleave;
use super::python::compare;
use super::{Bench, IMAGE, Verdict, timings};
use crate::Result;
use crate::fixture::{Fixture, processes_with};
use crate::lab::read;

const SANDBOXES: usize = 500;
const AT_ONCE: usize = 20;

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    let fixture =
        bench.fixture("images", &[("SANDBOX_RUNTIME", "native"), ("SANDBOX_IMAGE", IMAGE)])?;
    let _podman = bench.lab.podman()?;
    let [sandbox, podman, tree] =
        [&bench.binary, &bench.lab.0.join("podman/podman"), &bench.lab.0.join("debian")]
            .map(|path| path.to_string_lossy().into_owned());
    let bubblewrap = [
        "bwrap",
        "--unshare-all",
        "--ro-bind",
        &tree,
        "/",
        "--proc",
        "/proc",
        "--dev",
        "/dev",
        "bash",
        "-c",
        "true",
    ];
    let rows = interleave(vec![
        (
            "`sandbox run`, native with an image",
            timings(&fixture, 20, 0, &[&sandbox, "run", "true"]),
        ),
        (
            "`docker run --rm --init`",
            timings(&fixture, 3, 0, &["docker", "run", "--rm", "--init", IMAGE, "true"]),
        ),
        (
            "`podman run --rm`",
            timings(&fixture, 3, 0, &[&podman, "run", "--rm", "--network=none", IMAGE, "true"]),
        ),
        ("bubblewrap, read-only and with no limits", timings(&fixture, 20, 0, &bubblewrap)),
    ])?;
    Ok(vec![
        compare(&rows, (0, 1), "12 × quicker", 1.0 / 12.0),
        compare(&rows, (0, 2), "ahead of it", 1.0),
        compare(&rows, (0, 3), "none", f64::INFINITY),
        many_sandboxes(&fixture)?,
    ])
}

fn many_sandboxes(fixture: &Fixture) -> Result<Verdict> {
    let started = std::time::Instant::now();
    let open = |task: usize| {
        fixture
            .sandbox(&["exec", "--task", &task.to_string(), "true"])
            .stdin(Stdio::null())
            .status()
    };
    let working: usize = std::thread::scope(|scope| {
        let opener = |first| {
            scope.spawn(move || {
                (first..SANDBOXES)
                    .step_by(AT_ONCE)
                    .filter(|task| open(*task).is_ok_and(|status| status.success()))
                    .count()
            })
        };
        let openers: Vec<_> = (0..AT_ONCE).map(opener).collect();
        openers.into_iter().map(|opener| opener.join().unwrap_or(0)).sum()
    });
    let seconds = started.elapsed().as_secs_f64();
    // Each process's share of the pages that it has in common with others.
    let share = |pid: i32| -> Option<f64> {
        let counts = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        counts
            .lines()
            .find_map(|line| line.strip_prefix("Pss:")?.trim_end_matches("kB").trim().parse().ok())
    };
    let inside = processes_with("mountinfo", "/guest /.sandbox ");
    let mib = inside.into_iter().filter_map(share).sum::<f64>() / 1024.0 / SANDBOXES as f64;
    read(&mut fixture.sandbox(&["rm", "--all", "--purge", "--yes"]))?;
    Ok(Verdict::new(
        "500 native sandboxes of one image, 20 opening at a time",
        "all work, under 8 MiB each",
        format!("{working} work, opened in {seconds:.0} s; {mib:.1} MiB each"),
        working == SANDBOXES && mib < 8.0,
    ))
}
