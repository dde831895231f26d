//! The Python package's tests, which run against its wheel, installed away from the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::lab::{Lab, read, require, root, run};
use crate::report::Outcome;

pub const TESTS: &str = "crates/sandbox-python/tests";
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

/// Runs the package's own tests. Without Docker, pytest says which cases it skipped.
pub fn test_package(lab: &Lab, filter: &[&str]) -> Outcome {
    Outcome::of(prepare(lab), |()| {
        let targets = if lab.docker().is_ok() { "native,docker" } else { "native" };
        install(lab, "dev", &["package"])?;
        let mut stubtest = Command::new(program(lab, "package", "stubtest"));
        run(stubtest.arg("sandbox_rs._native").current_dir(lab.0.join("python")))?;
        pytest(lab, "package", &root().join(TESTS).join("package"), targets, filter)
    })
}

/// Runs each adapter's tests, with its real harness.
pub fn test_harnesses(lab: &Lab, filter: &[&str]) -> Outcome {
    Outcome::of(
        require_python_3_12().and_then(|()| lab.docker()).and_then(|()| prepare(lab)),
        |()| {
            install(lab, "dev", &HARNESSES)?;
            if let Err(error) = read(&mut lab.script("python", &["compose"])) {
                eprintln!("the comparison with Harbor's own provider will be skipped: {error}");
            }
            let results = HARNESSES.map(|name| test_harness(lab, &root(), name, filter));
            results.into_iter().collect()
        },
    )
}

/// Installs clients of `sandbox serve`, each in a venv of its own.
pub fn install_clients(lab: &Lab, venvs: &[&str]) -> Result {
    prepare(lab)?;
    read(&mut lab.script("python", &[&["client"], venvs].concat())).map(drop)
}

/// Runs the server's tests, with E2B's own SDKs and two programs that use them.
pub fn test_server(lab: &Lab, filter: &[&str]) -> Outcome {
    Outcome::of(require_python_3_12().and_then(|()| lab.docker()), |()| {
        install_clients(lab, &["e2b", "e2b-old", "e2b-agents", "e2b-harbor"])?;
        pytest(lab, "e2b", &root().join("crates/sandbox-server/tests/sdk"), "native,docker", filter)
    })
}

fn require_python_3_12() -> Result {
    require(&["python3.12"])
        .or_else(|_| require(&["micromamba"]))
        .map_err(|_| "Harbor needs Python 3.12, or micromamba to install it".into())
}

/// Runs one adapter's tests, as they are in the source tree `tree`.
pub fn test_harness(lab: &Lab, tree: &Path, name: &str, filter: &[&str]) -> Result {
    let tests = tree.join(TESTS).join(format!("harnesses/test_{name}.py"));
    pytest(lab, name, &tests, "native,docker", filter)
}

fn prepare(lab: &Lab) -> Result {
    require(&["python3", "pgrep"])?;
    read(&mut lab.script("python", &["tools"])).map(drop)
}

fn pytest(lab: &Lab, venv: &str, tests: &Path, targets: &str, filter: &[&str]) -> Result {
    const NONE_MATCHED: i32 = 5;
    let mut command = Command::new(program(lab, venv, "pytest"));
    command
        // A test that hangs ends the run, with the stack of each thread.
        .args(["-o", "faulthandler_timeout=600", "-o", "faulthandler_exit_on_timeout=true"])
        .args(["--quiet", "-rfEs", "-p", "no:cacheprovider", "-k"])
        .arg(filter.join("|").replace('|', " or "))
        .arg(tests)
        .env("PYTHONPYCACHEPREFIX", lab.0.join("python/bytecode"))
        .env("SANDBOX_TEST_LAB", &lab.0)
        .env("SANDBOX_TEST_TARGETS", targets);
    let with_compose = lab.0.join("python/docker");
    if with_compose.exists() {
        command.env("SANDBOX_TEST_DOCKER_CONFIG", with_compose);
    }
    match command.status()?.code() {
        Some(0) => Ok(()),
        Some(NONE_MATCHED) if !filter.is_empty() => Ok(()),
        _ => Err(format!("{} failed", tests.display()).into()),
    }
}
