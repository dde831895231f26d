//! What an image with a large home costs a private sandbox.

use std::process::Command;

use super::latency::interleave;
use super::{Bench, Row, timings};
use crate::Result;
use crate::lab::read;

const IMAGES: [&str; 2] = ["sandbox-lab/busybox", "sandbox-lab/huge"];

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    bench.lab.images(&["huge", "docker", "-H", &bench.docker_host])?;
    let rows = compare(bench);
    read(Command::new("docker").args(["-H", &bench.docker_host, "rmi", IMAGES[1]])).and(rows)
}

fn compare(bench: &Bench) -> Result<Vec<Row>> {
    let fixture = bench.fixture("homes", &[])?;
    let sandbox = &*bench.binary.to_string_lossy();
    let charged =
        "cd /sys/fs/cgroup; cat memory/memory.usage_in_bytes 2>/dev/null || cat memory.current";
    let mut mib = Vec::new();
    for image in IMAGES {
        let bytes: f64 =
            read(&mut fixture.sandbox(&["run", "--image", image, charged]))?.parse()?;
        mib.push(bytes / f64::from(1 << 20));
    }
    let start =
        |image| (image, timings(&fixture, 3, 0, &[sandbox, "run", "--image", image, "true"]));
    let rows = interleave(IMAGES.map(start).into())?;
    let what = "`sandbox run` with 2 GiB under /root, Docker";
    Ok(vec![
        Row::times(what, "with nothing there", [rows[1].1.median(), rows[0].1.median()]),
        Row::figure("the memory of each", format!("{:.1} and {:.1} MiB", mib[1], mib[0])),
    ])
}
