//! Connections through the gate, beside direct ones to the same server on loopback.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use super::footprint::status;
use super::latency::{compare, interleave};
use super::{Bench, IMAGE, Row, stopwatch, timings};
use crate::Result;
use crate::fixture::Fixture;
use crate::lab::{read, root};

const GIGABYTE: &str = "1000000000";

/// Sends as many bytes as the client asks for.
fn answer(mut stream: TcpStream) -> io::Result<()> {
    let (mut size, zeros) = ([0; 8], [0; 1 << 16]);
    stream.read_exact(&mut size)?;
    let mut left = usize::from_be_bytes(size);
    while left > 0 {
        left -= stream.write(&zeros[..left.min(zeros.len())])?;
    }
    Ok(())
}

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let port = server.local_addr()?.port().to_string();
    std::thread::spawn(move || server.incoming().flatten().for_each(|stream| _ = answer(stream)));
    let (rule, mut rows) = (format!("db.test:5432=127.0.0.1:{port}"), Vec::new());
    for (runtime, image) in [("native", None), ("Docker", Some(("SANDBOX_IMAGE", IMAGE)))] {
        let env: Vec<_> = image.into_iter().chain([("SANDBOX_ALLOW", &*rule)]).collect();
        let fixture = bench.fixture("network", &env)?;
        std::fs::copy(root().join("xtask/peers/connections.py"), fixture.dir.join("client.py"))?;
        read(&mut fixture.sandbox(&["put", "client.py", "/tmp"]))?;
        rows.extend(connecting(&fixture, runtime, &port)?);
        rows.push(during_a_download(&fixture, runtime)?);
        rows.push(idle(&fixture, runtime)?);
    }
    rows.extend(with_many_rules(bench)?);
    Ok(rows)
}

fn inside(fixture: &Fixture, verb: &[&str], count: &str, size: &str) -> Command {
    let client = ["python3", "/tmp/client.py", "db.test", "5432", count, size];
    fixture.sandbox(&[verb, &client].concat())
}

fn connecting(fixture: &Fixture, runtime: &str, port: &str) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for (what, count, size) in
        [("a lookup, a connection and one byte", "200", "1"), ("a download of 1 GB", "1", GIGABYTE)]
    {
        let direct = ["client.py", "127.0.0.1", port, count, size];
        let times = interleave(vec![
            ("gated", inside(fixture, &["exec"], count, size)),
            ("direct", fixture.program("/usr/bin/python3", &direct)),
        ])?;
        let what = format!("{what} through the gate, {runtime}");
        rows.push(Row::times(what, "directly, on loopback", [0, 1].map(|at| times[at].1.median())));
    }
    Ok(rows)
}

fn during_a_download(fixture: &Fixture, runtime: &str) -> Result<Row> {
    let command = || stopwatch(&mut timings(fixture, 500, 0, &[])).map(|timed| timed.0.median());
    let usual = command()?;
    let job = read(&mut inside(fixture, &["exec", "-d"], "1000", GIGABYTE))?;
    let during = command()?;
    read(&mut fixture.sandbox(&["job", "kill", &job]))?;
    Ok(Row::times(format!("a command during that, {runtime}"), "one before", [during, usual]))
}

fn with_many_rules(bench: &Bench) -> Result<Vec<Row>> {
    let [one, many] = ["one-rule", "many-rules"].map(|name| bench.fixture(name, &[]));
    let (one, many) = (one?, many?);
    let rules: Vec<_> = (0..4000).map(|number| format!("host-{number}.example.test")).collect();
    read(one.sandbox(&["net", "set"]).arg(&rules[0]))?;
    read(many.sandbox(&["net", "set"]).args(&rules))?;
    let exec =
        |fixture| timings(fixture, 40, 0, &[&bench.binary.to_string_lossy(), "exec", "true"]);
    let times =
        interleave(vec![("`exec true` with 4,000 rules", exec(&many)), ("with one", exec(&one))])?;
    Ok(compare(&times, &[(0, 1)]))
}

fn idle(fixture: &Fixture, runtime: &str) -> Result<Row> {
    let is_gate = |pid: &i32| {
        let open = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.filter_map(|file| file.path().read_link().ok())
            .any(|file| file.starts_with(fixture.dir.join("state/gates")))
    };
    let gate = fixture.processes().into_iter().find(is_gate).ok_or("no gate runs")?;
    let mib = |field| status(&gate.to_string(), field).map(|kib| kib as f64 / 1024.0);
    let (resident, own) = (mib("VmRSS:")?, mib("RssAnon:")?);
    let found = format!("{resident:.1} MiB, of which {own:.1} are its own");
    Ok(Row::figure(format!("the idle gate after all that, {runtime}"), found))
}
