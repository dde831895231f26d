//! A case that lacks a program or a server says so, and the others run.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;

use libtest_mimic::{Completion, Failed};

/// The programs that a machine with Rust and Docker need not have, and the text by which a host script shows that it calls each.
const OPTIONAL: [(&str, &str); 6] = [
    ("script", "script -q"),
    ("strace", "strace -"),
    ("time", "/usr/bin/time"),
    ("git", "git "),
    ("git-lfs", "git lfs "),
    ("git-crypt", "git crypt "),
];

struct Skipped(String);

/// Ends the case as skipped, unless `holds`.
pub fn unless(holds: bool, why: &str) {
    if !holds {
        resume_unwind(Box::new(Skipped(why.into())));
    }
}

pub fn without(programs: &[&str]) {
    let path = std::env::var("PATH").unwrap();
    for program in programs {
        let is_there = path.split(':').any(|dir| Path::new(dir).join(program).exists());
        unless(is_there, &format!("`{program}` is not installed"));
    }
}

pub fn without_programs_of(script: &str) {
    for (program, _) in OPTIONAL.iter().filter(|(_, sign)| script.contains(sign)) {
        without(&[program]);
    }
}

/// Runs a case, and turns a skip into its result.
pub fn run(case: impl FnOnce()) -> Result<Completion, Failed> {
    let Err(payload) = catch_unwind(AssertUnwindSafe(case)) else {
        return Ok(Completion::Completed);
    };
    let Skipped(why) = *payload.downcast().unwrap_or_else(|panic| resume_unwind(panic));
    // `cargo xtask test` reads this for its summary.
    if let Some(path) = std::env::var_os("SANDBOX_TEST_SKIPPED") {
        let mut list = std::fs::File::options().append(true).open(path)?;
        list.write_all(format!("{why}\n").as_bytes())?;
    }
    Ok(Completion::ignored_with(why))
}
