//! Each command, Python method, MCP tool and server route beside a plain tool, as root and as an ordinary user.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;

use super::{Bench, Row};
use crate::lab::{read, root};
use crate::{Result, python};

const ORDINARY_USER: u32 = 61_234;
const SCRIPT: &str = "features.py";

pub fn measure(bench: &Bench) -> Result<Vec<Row>> {
    bench.install_package(&["e2b-bench"])?;
    let find = "import site; print(site.getsitepackages()[0])";
    let venv = python::program(&bench.lab, "e2b-bench", "python");
    let packages = read(std::process::Command::new(venv).args(["-c", find]))?;
    let env =
        [("PYTHONPATH", &*packages), ("E2B_DOMAIN", "e2b.invalid"), ("SANDBOX_RUNTIME", "native")];
    let mut rows = Vec::new();
    for (who, uid) in [("root", 0), ("an ordinary user", ORDINARY_USER)] {
        let fixture = bench.empty_fixture("features", &env)?;
        std::fs::copy(root().join("xtask/peers").join(SCRIPT), fixture.dir.join(SCRIPT))?;
        chown(&fixture.dir, Some(uid), Some(uid))?;
        // The venv's own Python may be in root's home.
        let mut script = fixture.program("/usr/bin/python3", &[SCRIPT]);
        let found = read(script.arg(&bench.binary).uid(uid).gid(uid))?;
        for line in found.lines() {
            let (what, beside, ours, theirs): (String, String, _, _) = serde_json::from_str(line)?;
            rows.push(Row::times(format!("{what}, as {who}"), &beside, [ours, theirs]));
        }
    }
    Ok(rows)
}
