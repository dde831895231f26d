//! `sandbox serve` through E2B's own SDK, on `native`.

use serde_json::Value;

use super::latency::compare;
use super::{Bench, IMAGE, Row, Samples};
use crate::lab::{read, root};
use crate::{Result, python};

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    bench.install_package(&["e2b-bench"])?;
    let env =
        [("SANDBOX_RUNTIME", "native"), ("SANDBOX_IMAGE", IMAGE), ("E2B_DOMAIN", "e2b.invalid")];
    let fixture = bench.empty_fixture("serve", &env)?;
    read(&mut fixture.sandbox(&["image", "pull", IMAGE]))?;
    let mut client = fixture.program(python::program(&bench.lab, "e2b-bench", "python"), &[]);
    client.arg(root().join("xtask/peers/e2b_client.py")).arg(&bench.binary);
    let found: Value = serde_json::from_str(&read(&mut client)?)?;
    let samples = |key: &str| serde_json::from_value(found[key].clone()).map(Samples);
    let rows = vec![
        ("create and a command by the SDK", samples("create")?),
        ("a task of our Python package", samples("task")?),
        ("a private sandbox of that package", samples("private")?),
        ("a burst of 100 by the SDK", samples("burst")?),
        ("100 `docker run` with no network", samples("docker")?),
        ("a 1 GB upload by the SDK", samples("upload")?),
        ("the package's `put`", samples("put")?),
        ("a warm command by the SDK", samples("warm")?),
        ("a server that does nothing", samples("idle")?),
    ];
    let memory = found["memory"].as_u64().ok_or("no memory was measured")?;
    let mut rows = compare(&rows, &[(0, 1), (0, 2), (7, 8), (3, 4), (5, 6)]);
    let what = "the server's peak memory, with 1,000 sandboxes and that upload";
    rows.push(Row::figure(what, format!("{memory} MiB")));
    Ok(rows)
}
