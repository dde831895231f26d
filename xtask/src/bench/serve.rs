//! `sandbox serve` through E2B's own SDK, on `native`.

use serde_json::Value;

use super::python::compare;
use super::{Bench, IMAGE, Samples, Verdict};
use crate::fixture::Fixture;
use crate::lab::{read, root};
use crate::{Result, python};

pub fn measure(bench: &Bench) -> Result<Vec<Verdict>> {
    python::install(&bench.lab, "release", &["e2b-bench"])?;
    let env =
        [("SANDBOX_RUNTIME", "native"), ("SANDBOX_IMAGE", IMAGE), ("E2B_DOMAIN", "e2b.invalid")];
    let fixture = Fixture::new(&bench.lab, "serve", &bench.binary, &env)?;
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
        ("100 `docker run`", samples("docker")?),
        ("a 1 GB upload by the SDK", samples("upload")?),
        ("the package's `put`", samples("put")?),
    ];
    let (warm, idle) = (samples("warm")?.median(), samples("idle")?.median());
    let added = format!("{:.2} ms ({warm:.2} against {idle:.2} ms)", warm - idle);
    let memory = found["memory"].as_u64().ok_or("no memory was measured")?;
    Ok(vec![
        compare(&rows, (0, 1), "at most 2 ×", 2.0),
        compare(&rows, (0, 2), "at most 2 ×", 2.0),
        Verdict::new(
            "a warm command, beyond a server that does nothing",
            "at most 5 ms",
            added,
            warm - idle <= 5.0,
        ),
        compare(&rows, (3, 4), "8 × quicker", 1.0 / 8.0),
        compare(&rows, (5, 6), "at most 3 ×", 3.0),
        Verdict::new(
            "the server's memory, with 1,000 sandboxes and that upload",
            "under 300 MiB",
            format!("{memory} MiB"),
            memory < 300,
        ),
    ])
}
