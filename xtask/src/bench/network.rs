//! Connections through the gate, beside direct ones to the same server on loopback.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use super::footprint::status;
use super::latency::interleave;
use super::{Bench, IMAGE, Verdict, stopwatch, timings};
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

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    let server = TcpListener::bind("127.0.0.1:0")?;
    let port = server.local_addr()?.port().to_string();
    std::thread::spawn(move || server.incoming().flatten().for_each(|stream| _ = answer(stream)));
    let (rule, mut verdicts) = (format!("db.test:5432=127.0.0.1:{port}"), Vec::new());
    for (runtime, image) in [("native", None), ("Docker", Some(("SANDBOX_IMAGE", IMAGE)))] {
        let env: Vec<_> = image.into_iter().chain([("SANDBOX_ALLOW", &*rule)]).collect();
        let fixture = bench.fixture("network", &env)?;
        std::fs::copy(root().join("xtask/peers/connections.py"), fixture.dir.join("client.py"))?;
        read(&mut fixture.sandbox(&["put", "client.py", "/tmp"]))?;
        verdicts.push(connecting(&fixture, runtime, &port)?);
        verdicts.extend(downloading(&fixture, runtime)?);
        verdicts.push(idle(&fixture, runtime)?);
    }
    Ok(verdicts)
}

fn inside(fixture: &Fixture, verb: &[&str], count: &str, size: &str) -> Command {
    let client = ["python3", "/tmp/client.py", "db.test", "5432", count, size];
    fixture.sandbox(&[verb, &client].concat())
}

fn connecting(fixture: &Fixture, runtime: &str, port: &str) -> Result<Verdict> {
    let rows = interleave(vec![
        (
            "direct",
            fixture.program("/usr/bin/python3", &["client.py", "127.0.0.1", port, "200", "1"]),
        ),
        ("gated", inside(fixture, &["exec"], "200", "1")),
    ])?;
    let (direct, gated) = (rows[0].1.median(), rows[1].1.median());
    Ok(Verdict::new(
        &format!("a lookup, a connection and one byte, {runtime}, against a direct one"),
        "at most 3 ms more",
        format!("{:.2} ms more ({gated:.2} against {direct:.2} ms)", gated - direct),
        gated - direct <= 3.0,
    ))
}

fn downloading(fixture: &Fixture, runtime: &str) -> Result<[Verdict; 2]> {
    let streamed = format!(
        "{} exec head -c {GIGABYTE} /dev/zero | wc -c | grep -qx {GIGABYTE}",
        fixture.binary.display()
    );
    let rows = interleave(vec![
        ("download", inside(fixture, &["exec"], "1", GIGABYTE)),
        ("output", timings(fixture, 1, 0, &["sh", "-c", &streamed])),
    ])?;
    let (download, output) = (1e6 / rows[0].1.median(), 1e6 / rows[1].1.median());
    let command = || stopwatch(&mut timings(fixture, 500, 0, &[])).map(|timed| timed.0.median());
    let usual = command()?;
    let job = read(&mut inside(fixture, &["exec", "-d"], "1000", GIGABYTE))?;
    let during = command()?;
    read(&mut fixture.sandbox(&["job", "kill", &job]))?;
    Ok([
        Verdict::new(
            &format!("a download of 1 GB, {runtime}, against as much output"),
            "at least 0.8 ×",
            format!("{:.2} × ({download:.0} against {output:.0} MB/s)", download / output),
            download / output >= 0.8,
        ),
        Verdict::new(
            &format!("a command during it, {runtime}"),
            "within 2 ×",
            format!("{:.2} × ({during:.2} against {usual:.2} ms)", during / usual),
            during / usual <= 2.0,
        ),
    ])
}

fn idle(fixture: &Fixture, runtime: &str) -> Result<Verdict> {
    let is_gate = |pid: &i32| {
        let open = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.filter_map(|file| file.path().read_link().ok())
            .any(|file| file.starts_with(fixture.dir.join("state/gates")))
    };
    let gate = fixture.processes().into_iter().find(is_gate).ok_or("no gate runs")?;
    let mib = |field| status(&gate.to_string(), field).map(|kib| kib as f64 / 1024.0);
    let (resident, own) = (mib("VmRSS:")?, mib("RssAnon:")?);
    let measure = format!("the idle gate after all that, {runtime}");
    let found = format!("{resident:.1} MiB, of which {own:.1} are its own");
    Ok(Verdict::new(&measure, "under 16 MiB", found, resident < 16.0))
}
