//! Benchmark tasks with no daemon, beside Docker: a build, two services, and Harbor's trials.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::git::millis;
use super::{Bench, IMAGE, Row, Samples};
use crate::Result;
use crate::fixture::Fixture;
use crate::lab::read;
use crate::python;

const ROUNDS: usize = 7;
const TRIALS: usize = 50;
const TAG: &str = "sandbox-lab/bench-build";

const DOCKERFILE: &str = "FROM sandbox-lab/debian
ENV APP=/app
RUN useradd --create-home app
WORKDIR /app
COPY requirements.txt .
RUN mkdir -p /var/lib/app && sort requirements.txt >/var/lib/app/installed
COPY --chown=app src src
RUN cat src/* | sha256sum >sum
RUN ln -s /app/src /usr/local/lib/app && chmod 750 /var/lib/app
USER app
RUN echo ready >~/ready
";
/// No health check, since Docker's interval for that would be most of its time.
const COMPOSE: &str = "services:
  main: {image: sandbox-lab/services, command: sleep infinity, init: true, depends_on: [cache]}
  cache: {image: sandbox-lab/services, command: redis-server}
";
const TASK: [(&str, &str); 5] = [
    ("instruction.md", "Write the answer."),
    ("task.toml", "[environment]\ndocker_image = \"sandbox-lab/debian\"\n"),
    ("environment/Dockerfile", "FROM sandbox-lab/debian\n"),
    ("solution/solve.sh", "#!/bin/bash\necho 1 >/tmp/answer\n"),
    ("tests/test.sh", "#!/bin/bash\ncp /tmp/answer /logs/verifier/reward.txt\n"),
];

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    read(&mut bench.lab.script("python", &["compose"]))?;
    let plugins = bench.lab.0.join("python/docker").display().to_string();
    let env = [
        ("SANDBOX_RUNTIME", "native"),
        ("DOCKER_CONFIG", &plugins),
        ("HARBOR_TELEMETRY", "off"),
        ("LITELLM_LOCAL_MODEL_COST_MAP", "True"),
    ];
    let fixture = bench.empty_fixture("tasks", &env)?;
    read(&mut fixture.sandbox(&["image", "pull", IMAGE, "sandbox-lab/services"]))?;
    let mut rows = builds(&fixture)?;
    rows.extend([build_memory(&fixture)?, services(&fixture)?, trials(bench, &fixture)?]);
    Ok(rows)
}

fn write(fixture: &Fixture, name: &str, text: &str) -> Result {
    let path = fixture.dir.join(name);
    fs::create_dir_all(path.parent().unwrap_or(&path))?;
    Ok(fs::write(path, text)?)
}

/// Compares the medians of ours and Docker's times, which `round` gives.
fn compare(
    what: &str,
    beside: &str,
    rounds: usize,
    mut round: impl FnMut() -> Result<(f64, f64)>,
) -> Result<Row> {
    let (ours, dockers) = (0..rounds).map(|_| round()).collect::<Result<(Vec<_>, Vec<_>)>>()?;
    Ok(Row::times(what, beside, [ours, dockers].map(|times| Samples(times).median())))
}

/// A `docker` that can drive BuildKit, which is the quicker of its two builders. A new one cannot without its plugin.
fn docker_with_buildkit() -> Result<PathBuf> {
    let can = |program: &PathBuf| {
        read(Command::new(program).args(["build", "--help"]).env("DOCKER_BUILDKIT", "1")).is_ok()
    };
    let path = std::env::var("PATH")?;
    let found = std::env::split_paths(&path).map(|dir| dir.join("docker")).find(can);
    found.ok_or("no `docker` can drive BuildKit".into())
}

fn builds(fixture: &Fixture) -> Result<Vec<Row>> {
    write(fixture, "app/Dockerfile", DOCKERFILE)?;
    write(fixture, "app/requirements.txt", "b\na\n")?;
    for number in 0..200 {
        write(fixture, &format!("app/src/{number}.py"), &"print(1)\n".repeat(500))?;
    }
    let docker = docker_with_buildkit()?;
    let round = |flags: &[&str]| {
        let words = [&["build", "-t", TAG, "app"], flags].concat();
        let ours = millis(&mut fixture.sandbox(&[&["image"], &words[..]].concat()))?;
        Ok((ours, millis(fixture.program(&docker, &words).env("DOCKER_BUILDKIT", "1"))?))
    };
    let rows = vec![
        compare("a build of ten steps, native", "`docker build`", ROUNDS, || {
            round(&["--no-cache"])
        })?,
        compare("the same build, unchanged", "`docker build`", ROUNDS, || round(&[]))?,
    ];
    read(&mut fixture.program(&docker, &["rmi", TAG]))?;
    Ok(rows)
}

fn build_memory(fixture: &Fixture) -> Result<Row> {
    write(
        fixture,
        "large/Dockerfile",
        &format!("FROM {IMAGE}\nCOPY . /large\nRUN cat /large/one\n"),
    )?;
    let fill =
        "cd large; head -c 1G /dev/urandom >one; mkdir many; cd many; seq 100000 | xargs touch";
    read(&mut fixture.program("sh", &["-ec", fill]))?;
    let mut timed = fixture.program("/usr/bin/time", &["-f", "%M", "-o", "peak"]);
    read(timed.arg(&fixture.binary).args(["image", "build", "large"]))?;
    let mib = fs::read_to_string(fixture.dir.join("peak"))?.trim().parse::<f64>()? / 1024.0;
    let measure = "peak memory of a build that copies 1 GiB and 100,000 files, and prints 1 GiB";
    Ok(Row::figure(measure, format!("{mib:.0} MiB")))
}

fn services(fixture: &Fixture) -> Result<Row> {
    write(fixture, "compose.yaml", COMPOSE)?;
    let compose = |words: &[&str]| fixture.program("docker", &[&["compose"], words].concat());
    compare("two services up, native", "`docker compose up --wait`", ROUNDS, || {
        let ours = millis(&mut fixture.sandbox(&["exec", "--compose", "compose.yaml", "true"]))?;
        read(&mut fixture.sandbox(&["rm", "--purge"]))?;
        let dockers = millis(&mut compose(&["up", "--wait"]));
        read(&mut compose(&["down", "--timeout", "0"]))?;
        Ok((ours, dockers?))
    })
}

fn trials(bench: &Bench, fixture: &Fixture) -> Result<Row> {
    bench.install_package(&["harbor"])?;
    TASK.iter().try_for_each(|(name, text)| write(fixture, &format!("task/{name}"), text))?;
    let run = |name: &str, flags: &[&str]| -> Result<f64> {
        let words =
            ["run", "-p", "task", "-a", "oracle", "-n", "4", "-k", &TRIALS.to_string(), "-o", name];
        let time = millis(
            fixture.program(python::program(&bench.lab, "harbor", "harbor"), &words).args(flags),
        )?;
        let results = read(
            &mut fixture.program("sh", &["-c", &format!("cat {name}/*/*/verifier/reward.txt")]),
        )?;
        let scored = results.lines().filter(|line| *line == "1").count();
        if scored == TRIALS {
            Ok(time)
        } else {
            Err(format!("{name}: only {scored} trials scored").into())
        }
    };
    compare("50 Harbor trials, 4 at a time, native", "its Docker provider", 1, || {
        Ok((run("ours", &["--env", "sandbox_rs.harbor:Environment"])?, run("dockers", &[])?))
    })
}
