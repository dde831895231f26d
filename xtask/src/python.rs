//! The Python package's tests, which run against its wheel, installed away from the checkout.

use std::path::PathBuf;
use std::process::Command;

use crate::Result;
use crate::lab::{Lab, read, require, root, run};

/// The harnesses that have an adapter. Each has a venv, and a file `tests/harnesses/test_NAME.py`.
const HARNESSES: [&str; 4] = ["hermes", "inspect", "mini", "harbor"];

/// Builds the wheel with a cargo profile, and installs it in these venvs.
pub fn install(lab: &Lab, profile: &str, venvs: &[&str]) -> Result {
    read(&mut lab.script("python", &["wheel", profile]))?;
    read(&mut lab.script("python", &[&["venv"], venvs].concat())).map(drop)
}

pub fn program(lab: &Lab, venv: &str, name: &str) -> PathBuf {
    lab.0.join("python").join(venv).join("bin").join(name)
}

/// The outer error is why it cannot run here. Without Docker, pytest says which cases it skipped.
pub fn test_package(lab: &Lab, filter: &[&str]) -> Result<Result> {
    require(&["python3", "pgrep"])?;
    read(&mut lab.script("python", &["tools"]))?;
    let targets = if lab.docker().is_ok() { "native,docker" } else { "native" };
    let mut stubtest = Command::new(program(lab, "package", "stubtest"));
    stubtest.arg("sandbox_rs._native").current_dir(lab.0.join("python"));
    Ok(install(lab, "dev", &["package"])
        .and_then(|()| run(&mut stubtest))
        .and_then(|()| pytest(lab, "package", "package", targets, filter)))
}

pub fn test_harnesses(lab: &Lab, filter: &[&str]) -> Result<Result> {
    require(&["python3", "pgrep"])?;
    read(Command::new("python3.12").arg("-V"))
        .map(drop)
        .or_else(|_| require(&["micromamba"]))
        .map_err(|_| "Harbor needs Python 3.12, or micromamba to install it")?;
    lab.docker()?;
    read(&mut lab.script("python", &["tools"]))?;
    Ok(install(lab, "dev", &HARNESSES).and_then(|()| {
        let outcomes = HARNESSES.map(|name| {
            pytest(lab, name, &format!("harnesses/test_{name}.py"), "native,docker", filter)
        });
        outcomes.into_iter().collect()
    }))
}

fn pytest(lab: &Lab, venv: &str, tests: &str, targets: &str, filter: &[&str]) -> Result {
    const NONE_MATCHED: i32 = 5;
    let mut command = Command::new(program(lab, venv, "pytest"));
    command
        .args(["--quiet", "-rfEs", "-p", "no:cacheprovider", "-k"])
        .arg(filter.join("|").replace('|', " or "))
        .arg(root().join("crates/sandbox-python/tests").join(tests))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("SANDBOX_TEST_TARGETS", targets);
    match command.status()?.code() {
        Some(0) => Ok(()),
        Some(NONE_MATCHED) if !filter.is_empty() => Ok(()),
        _ => Err(format!("{tests} failed").into()),
    }
}
