//! Snapshots of a workspace of 10,000 files and 200 MB, of which ten change, and of a repository of 20,000.

use std::time::Instant;

use super::git::{Project, millis};
use super::{Bench, IMAGE, Row, Samples};
use crate::Result;
use crate::fixture::Fixture;
use crate::lab::read;

const ROUNDS: usize = 5;
const CHANGE: &str = "for n in 0 1 2 3 4 5 6 7 8 9; do head -c 20000 /dev/urandom >$n/xaa; done";
const COPY: &str = "cp -a state/tasks/*-default-*/workspace copy";

/// What one workspace measured: times in milliseconds, and the memory in MiB.
#[derive(Default)]
struct Figures {
    copy: Samples,
    save: Samples,
    rollback: Samples,
    growth_percent: f64,
    memory: f64,
}

/// Fills the workspace with directories of a hundred files.
fn fill(fixture: &Fixture, dirs: usize, file_size: usize) -> Result {
    let script = format!(
        "cd /workspace; for n in $(seq 0 {}); do mkdir $n; head -c {} /dev/urandom | (cd $n; split -b {file_size}); done",
        dirs - 1,
        100 * file_size
    );
    read(&mut fixture.sandbox(&["exec", &script])).map(drop)
}

/// Runs a script on the host, with nothing left for the disk to write from before. Gives its time and its peak memory.
fn timed(fixture: &Fixture, script: &str) -> Result<(f64, f64)> {
    read(&mut fixture.program("sync", &[]))?;
    let mut command =
        fixture.program("/usr/bin/time", &["-f", "%M", "-o", "peak", "sh", "-ec", script]);
    let started = Instant::now();
    read(command.env("SANDBOX", &fixture.binary))?;
    let millis = started.elapsed().as_secs_f64() * 1000.0;
    Ok((millis, std::fs::read_to_string(fixture.dir.join("peak"))?.trim().parse::<f64>()? / 1024.0))
}

fn natively(bench: &Bench, dirs: usize, file_size: usize, rounds: usize) -> Result<Figures> {
    let fixture = bench.fixture("snapshots", &[])?;
    let mut figures = Figures::default();
    let stored = || {
        Ok::<f64, Box<dyn std::error::Error + Send + Sync>>(
            read(&mut fixture.program("sh", &["-c", "du -sk state/tasks/*/snapshots | cut -f1"]))?
                .parse()?,
        )
    };
    let mut memory = 0_f64;
    let mut ours = |words: &str| {
        timed(&fixture, &format!("$SANDBOX {words}"))
            .inspect(|taken| memory = memory.max(taken.1))
            .map(|taken| taken.0)
    };
    fill(&fixture, dirs, file_size)?;
    ours("snapshot save first")?;
    let first = stored()?;
    for round in 0..rounds {
        read(&mut fixture.sandbox(&["exec", CHANGE]))?;
        figures.save.0.push(ours("snapshot save --force second")?);
        if round == 0 {
            figures.growth_percent = (stored()? / first - 1.0) * 100.0;
        }
        figures.rollback.0.push(ours("rollback first")?);
        figures.copy.0.push(timed(&fixture, COPY)?.0);
        std::fs::remove_dir_all(fixture.dir.join("copy"))?;
    }
    Ok(Figures { memory, ..figures })
}

/// The medians of a fork from a snapshot, a fork of the present, and the same by hand.
fn on_docker(bench: &Bench) -> Result<[f64; 3]> {
    let fixture = bench.fixture("forks", &[("SANDBOX_IMAGE", IMAGE)])?;
    fill(&fixture, 100, 20_000)?;
    read(&mut fixture.sandbox(&["snapshot", "save", "first"]))?;
    let name = format!("bench-fork-{}", std::process::id());
    let by_hand = format!(
        "docker commit {} {name}; {COPY}; docker run -d --init --name {name} -v $PWD/copy:/workspace --entrypoint sleep {name} 600",
        fixture.id("default")?
    );
    let contenders = [
        ("$SANDBOX fork --from first b", "$SANDBOX rm --purge --task b".to_owned()),
        ("$SANDBOX fork b", "$SANDBOX rm --purge --task b".to_owned()),
        (&by_hand, format!("docker rm -f {name}; docker rmi {name}; rm -r copy")),
    ];
    let mut samples: [Samples; 3] = Default::default();
    for _ in 0..ROUNDS {
        read(&mut fixture.sandbox(&["exec", CHANGE]))?;
        for ((script, undo), samples) in contenders.iter().zip(&mut samples) {
            samples.0.push(timed(&fixture, script)?.0);
            timed(&fixture, undo)?;
        }
    }
    Ok(samples.map(|samples| samples.median()))
}

/// `run --from` and `diff --from`, with one file changed since the snapshot.
fn from_a_snapshot(bench: &Bench) -> Result<Vec<Row>> {
    let project =
        Project::new(bench, 200, &[("SANDBOX_RUNTIME", "native"), ("SANDBOX_IMAGE", IMAGE)])?;
    read(&mut project.sandbox(&["exec", "--copy-cwd", "sleep .1"]))?;
    read(&mut project.sandbox(&["snapshot", "save", "ready"]))?;
    read(&mut project.sandbox(&["exec", "echo more >>0/0/0.txt"]))?;
    read(&mut project.program("sh", &["-c", "echo more >>0/0/0.txt; sync"]))?;
    let run_from = || project.sandbox(&["run", "--from", "ready", "true"]);
    let first = millis(run_from())?;
    let copy = millis(project.program("cp", &["-a", ".", "../copy"]))?;
    read(&mut project.program("sync", &[]))?;
    let mut samples: [Samples; 4] = Default::default();
    for _ in 0..41 {
        let contenders = [
            run_from(),
            project.sandbox(&["run", "true"]),
            project.sandbox(&["diff", "--from", "ready"]),
            project.program("git", &["diff"]),
        ];
        for (command, samples) in contenders.into_iter().zip(&mut samples) {
            samples.0.push(millis(command)?);
        }
    }
    let [from, plain, diff, git] = samples.map(|samples| samples.median());
    Ok(vec![
        Row::times(
            "`run --from` a snapshot of 20,000 files, native",
            "a plain `run`",
            [from, plain],
        ),
        Row::times("the first from that snapshot", "`cp -a`", [first, copy]),
        Row::times("`diff --from` that snapshot", "`git diff`", [diff, git]),
    ])
}

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = from_a_snapshot(bench)?;
    let mut memory = 0_f64;
    for (files, dirs, file_size, rounds) in
        [("10,000", 100, 20_000, ROUNDS), ("100,000", 1000, 2000, 2)]
    {
        let figures = natively(bench, dirs, file_size, rounds)?;
        for (what, times) in
            [("a second snapshot", &figures.save), ("a rollback", &figures.rollback)]
        {
            let what = format!("{what} of {files} files, native");
            rows.push(Row::times(what, "`cp -a`", [times.median(), figures.copy.median()]));
        }
        let what = format!("what a second snapshot of {files} files adds to the store");
        rows.push(Row::figure(what, format!("{:.1}%", figures.growth_percent)));
        memory = memory.max(figures.memory);
    }
    rows.push(Row::figure("their peak memory", format!("{memory:.0} MiB")));
    let [from_snapshot, of_present, by_hand] = on_docker(bench)?;
    for (what, time) in [("`fork --from`, Docker", from_snapshot), ("`fork`, Docker", of_present)] {
        rows.push(Row::times(what, "`docker commit`, `cp -a` and `docker run`", [time, by_hand]));
    }
    Ok(rows)
}
