//! Throughput, memory, and whether anything grows with time or with numbers.

use std::process::Stdio;
use std::time::Duration;

use super::{Bench, Row, Samples, large_home, stopwatch, timings};
use crate::Result;
use crate::fixture::Fixture;
use crate::lab::read;

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let fixture = bench.on_docker("footprint")?;
    let guest = read(
        &mut fixture
            .program("docker", &["inspect", "-f", "{{.State.Pid}}", &fixture.id("default")?]),
    )?;
    let mut rows = ageing(bench, &fixture, &guest)?;
    rows.push(idle(&guest)?);
    rows.extend(streaming(&fixture)?);
    rows.extend(many_sandboxes(&fixture)?);
    rows.extend(large_home::measure(bench)?);
    Ok(rows)
}

/// A number from /proc/PID/status.
pub fn status(pid: &str, field: &str) -> Result<u64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    Ok(text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next())
        .ok_or("no such field")?
        .parse()?)
}

fn ageing(bench: &Bench, fixture: &Fixture, guest: &str) -> Result<Vec<Row>> {
    let after = |count| -> Result<_> {
        let timed = stopwatch(&mut timings(fixture, count, 0, &[]))?;
        std::thread::sleep(Duration::from_millis(500));
        Ok((
            timed,
            status(guest, "VmRSS:")?,
            std::fs::read_dir(format!("/proc/{guest}/fd"))?.count(),
        ))
    };
    let (_, kib_before, fds_before) = after(100)?;
    let ((_, json), kib, fds) = after(10_000)?;
    // The machine's speed drifts by more than the target, so the old sandbox alternates with a new one.
    let young = bench.on_docker("young")?;
    let mut samples: [Samples; 2] = Default::default();
    for _ in 0..10 {
        for (fixture, samples) in [fixture, &young].into_iter().zip(&mut samples) {
            samples.0.extend(stopwatch(&mut timings(fixture, 20, 0, &[]))?.0.0);
        }
    }
    let [(host_kib_before, host_fds_before), (host_kib, host_fds)]: [(u64, u64); 2] =
        serde_json::from_value(json["footprints"].clone())?;
    let found = format!(
        "guest {kib_before} → {kib} KiB and {fds_before} → {fds} descriptors; caller {host_kib_before} → {host_kib} KiB and {host_fds_before} → {host_fds}"
    );
    let times = samples.map(|samples| samples.median());
    Ok(vec![
        Row::times("the 10,000th command", "the 100th", times),
        Row::figure("growth from the one to the other", found),
    ])
}

fn idle(guest: &str) -> Result<Row> {
    // The spare shells are started just after the last command.
    std::thread::sleep(Duration::from_secs(1));
    let before = status(guest, "voluntary_ctxt_switches:")?;
    std::thread::sleep(Duration::from_secs(10));
    let (wakes, kib) =
        (status(guest, "voluntary_ctxt_switches:")? - before, status(guest, "VmRSS:")?);
    let found = format!("{:.1} MiB, {wakes} wake-ups in 10 s", kib as f64 / 1024.0);
    Ok(Row::figure("an idle guest", found))
}

fn streaming(fixture: &Fixture) -> Result<Vec<Row>> {
    let source = "head -c 1000000000 /dev/zero";
    let scripts = [
        format!("/usr/bin/time -f %M -o peak {} exec {source}", fixture.binary.display()),
        format!("docker exec {} {source}", fixture.id("default")?),
    ];
    let mut samples: [Samples; 2] = Default::default();
    for _ in 0..3 {
        for (script, samples) in scripts.iter().zip(&mut samples) {
            samples.0.extend(
                stopwatch(&mut timings(
                    fixture,
                    1,
                    0,
                    &["sh", "-c", &format!("{script} | wc -c | grep -qx 1000000000")],
                ))?
                .0
                .0,
            );
        }
    }
    let peak = std::fs::read_to_string(fixture.dir.join("peak"))?.trim().parse::<f64>()? / 1024.0;
    Ok(vec![
        Row::times("1 GB of output, Docker", "`docker exec`", samples.map(|it| it.median())),
        Row::figure("the CLI's peak memory for that", format!("{peak:.0} MiB")),
    ])
}

fn many_sandboxes(fixture: &Fixture) -> Result<Vec<Row>> {
    let grown_to = |tasks: std::ops::Range<usize>| -> Result<_> {
        for some in tasks.collect::<Vec<_>>().chunks(3) {
            let open = |task: &usize| {
                fixture
                    .sandbox(&[
                        "exec",
                        "--network",
                        "off",
                        "--relay=false",
                        "--task",
                        &task.to_string(),
                        "true",
                    ])
                    .stdin(Stdio::null())
                    .spawn()
            };
            for mut child in some.iter().map(open).collect::<std::io::Result<Vec<_>>>()? {
                child
                    .wait()?
                    .success()
                    .then_some(())
                    .ok_or("one of the many sandboxes did not open")?;
            }
        }
        std::thread::sleep(Duration::from_secs(3));
        let calls = |verb| {
            Ok::<_, std::io::Error>(
                String::from_utf8_lossy(&fixture.sandbox(&[verb, "--verbose"]).output()?.stderr)
                    .matches("engine call")
                    .count(),
            )
        };
        Ok((
            stopwatch(&mut timings(fixture, 2000, 0, &[]))?.0.median(),
            calls("ls")?,
            calls("reap")?,
        ))
    };
    let ten = grown_to(1..10)?;
    let hundred = grown_to(10..100)?;
    let calls = format!("{} and {}; among 10, {} and {}", hundred.1, hundred.2, ten.1, ten.2);
    Ok(vec![
        Row::times("a command among 100 sandboxes, Docker", "among 10", [hundred.0, ten.0]),
        Row::figure("the engine calls of `ls` and `reap` there", calls),
    ])
}
