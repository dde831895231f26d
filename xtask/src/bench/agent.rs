//! `sandbox agent`: its start in a repository of 20,000 files, a keystroke's echo, and a request under `allow_requests`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::git::{Project, millis};
use super::latency::interleave;
use super::{Bench, IMAGE, Row, Samples};
use crate::Result;
use crate::lab::{read, root};

const STARTS: usize = 41;

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (runtime, env) in [("native", &[][..]), ("Docker", &[("SANDBOX_IMAGE", IMAGE)])] {
        let project = Project::new(bench, 200, env)?;
        rows.push(starting(&project, runtime)?);
        rows.push(typing(&project, runtime)?);
        rows.push(requesting(&project, runtime)?);
    }
    Ok(rows)
}

fn peer(name: &str) -> String {
    root().join("xtask/peers").join(name).display().to_string()
}

fn starting(project: &Project, runtime: &str) -> Result<Row> {
    let start = || project.sandbox(&["agent", "--", "true"]);
    read(&mut start())?;
    read(&mut project.program("sync", &[]))?;
    let [mut ours, mut status]: [Samples; 2] = Default::default();
    for _ in 0..STARTS {
        ours.0.push(millis(start())?);
        status.0.push(millis(project.program("git", &["status"]))?);
    }
    let what = format!("a later `agent -- true` in 20,000 files, {runtime}");
    Ok(Row::times(what, "`git status`", [ours.median(), status.median()]))
}

fn typing(project: &Project, runtime: &str) -> Result<Row> {
    let (typist, binary) = (peer("keystrokes.py"), project.0.binary.display().to_string());
    let rows = interleave(vec![
        ("host", project.program("python3", &[&typist])),
        ("agent", project.program("python3", &[&typist, &binary, "agent", "--"])),
    ])?;
    let what = format!("a keystroke's echo, {runtime}");
    Ok(Row::times(what, "on the host", [rows[1].1.median(), rows[0].1.median()]))
}

fn requesting(project: &Project, runtime: &str) -> Result<Row> {
    let mut server = project.0.program("python3", &[&peer("https_requests.py"), "serve"]);
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut port = String::new();
    BufReader::new(server.stdout.take().ok_or("no output")?).read_line(&mut port)?;
    let rules =
        ["secret", "narrowed"].map(|host| format!("{host}.test:443=127.0.0.1:{}", port.trim()));
    let call = |arguments: &[&str]| {
        let mut command = project.sandbox(arguments);
        command
            .env("SSL_CERT_FILE", project.0.dir.join("server.pem"))
            .env("TOKEN", "a token of some length");
        command
    };
    let mut add = call(&["net", "add", &rules[0], &rules[1], "--secret", "TOKEN@secret.test"]);
    for number in 0..20 {
        add.args(["--allow-request", &format!("READ narrowed.test/org-{number}/**")]);
    }
    read(&mut add)?;
    read(&mut call(&["put", &peer("https_requests.py"), "/tmp"]))?;
    let client = |host| call(&["exec", "python3", "/tmp/https_requests.py", host]);
    let rows =
        interleave(vec![("secret", client("secret.test")), ("narrowed", client("narrowed.test"))]);
    drop(server.stdin.take());
    server.wait()?;
    let medians = rows.map(|rows| [rows[1].1.median(), rows[0].1.median()])?;
    let what = format!("a request under `allow_requests`, {runtime}");
    Ok(Row::times(what, "one to a secret's host", medians))
}
