//! `cargo xtask fuzz`: each target in `.fuzz`, for a while. It needs cargo-fuzz, and is not part of CI.

use std::fs;

use crate::Result;
use crate::fixture::Fixture;
use crate::lab::{Lab, cargo, root, run as execute, target_dir};
use crate::report::Report;

pub fn run(seconds: u32) -> Result {
    let lab = Lab::open()?;
    let work = target_dir().join("fuzz");
    // The parsers have no unsafe code, and without a sanitizer stable Rust will do.
    let build =
        ["fuzz", "build", "--fuzz-dir", ".fuzz", "--sanitizer", "none", "--debug-assertions"];
    execute(cargo(&build).arg("--target-dir").arg(&work))?;
    // A tree that did escape its destination must not reach this machine.
    let fixture = Fixture::new(&lab, "fuzz", &lab.build(false)?, &[("SANDBOX_TIMEOUT", "0")])?;
    let (seeds, mut report) = (root().join(".fuzz/seeds"), Report::default());
    for target in fs::read_dir(&seeds)? {
        let name = target?.file_name().to_string_lossy().into_owned();
        let found = work.join("found").join(&name);
        fs::create_dir_all(found.join("corpus"))?;
        let mut command = fixture.sandbox(&["run", "--workdir", "/found"]);
        command
            .args(["-v", &format!("{}:/found", found.display())])
            .args(["-v", &format!("{}:/built:ro", work.display())])
            .args(["-v", &format!("{}:/seeds:ro", seeds.join(&name).display())])
            .arg(format!("/built/*/release/{name} -max_total_time={seconds} -timeout=10 -verbosity=0 -print_final_stats=1 corpus /seeds"));
        let hint = |_| format!("its input is in {}", found.display()).into();
        report.run(&name, || execute(&mut command).map_err(hint).into());
    }
    report.finish()
}
