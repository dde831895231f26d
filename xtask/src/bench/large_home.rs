//! What an image with a large home costs a private sandbox.

use std::process::Command;

use super::latency::interleave;
use super::{Bench, Verdict, timings};
use crate::Result;
use crate::lab::read;

const IMAGES: [&str; 2] = ["sandbox-lab/busybox", "sandbox-lab/huge"];

pub fn measure(bench: &Bench) -> Result<Verdict> {
    bench.lab.images(&["huge", "docker"])?;
    let verdict = compare(bench);
    read(Command::new("docker").args(["rmi", IMAGES[1]])).and(verdict)
}

fn compare(bench: &Bench) -> Result<Verdict> {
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
    let ratio = rows[1].1.median() / rows[0].1.median();
    Ok(Verdict::new(
        "`sandbox run` with 2 GiB under /root against an empty one",
        "within 1.2 ×, no more memory",
        format!("{ratio:.2} ×; {:.1} against {:.1} MiB", mib[1], mib[0]),
        ratio <= 1.2 && mib[1] < mib[0] + 2.0,
    ))
}
