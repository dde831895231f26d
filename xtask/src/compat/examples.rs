//! The examples in a release's docs still run with today's build.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::pair::ensure;
use crate::fixture::Fixture;
use crate::lab::{Lab, cargo, read, require, root, run, target_dir};
use crate::report::Outcome;
use crate::test::{build_conformance, conformance, run_cases};
use crate::{Result, python};

const IMAGE: &str = "sandbox-lab/debian";

/// The steps of CHANGELOG.md that a guide of the last release needs. They run before it.
const UPGRADE_STEPS: [(&str, &str); 1] = [("cluster", "export SANDBOX_NETWORK=on")];

/// It gets the tree from [`export`].
type Check = fn(&Lab, &Path) -> Outcome;

pub const CHECKS: [(&str, Check); 5] = [
    ("in the README", |lab, tree| readme(lab, tree).into()),
    ("in Rust", |lab, tree| {
        Outcome::of(require(&["bwrap"]).and(lab.docker()), |()| rust(lab, tree))
    }),
    ("in Python", |lab, tree| Outcome::of(lab.docker(), |()| in_python(lab, tree))),
    ("for a laptop", |lab, tree| guide(lab, tree, "docker-api", lab.docker())),
    ("for a cluster", |lab, tree| guide(lab, tree, "kube", lab.cluster())),
];

/// Takes a release's docs and examples from git, into a temporary source tree.
pub fn export(lab: &Lab, release: &str) -> Result<TempDir> {
    let tree = tempfile::tempdir_in(lab.0.join("worlds"))?;
    let archive = tree.path().join("docs.tar");
    let mut git = Command::new("git");
    git.current_dir(root()).args(["archive", "--output"]).arg(&archive);
    run(git.args([release, "README.md", "docs", "pyproject.toml", "crates/sandbox/examples"]))?;
    run(Command::new("tar").arg("-xmf").arg(archive).current_dir(&tree))?;
    // Before `sandbox agent`, the guide for a laptop was that for an MCP client.
    let [laptop, mcp] = ["docs/guides/laptop.md", "docs/guides/mcp.md"];
    if !tree.path().join(mcp).exists() {
        fs::rename(tree.path().join(laptop), tree.path().join(mcp))?;
        fs::copy(root().join(laptop), tree.path().join(laptop))?;
    }
    for (guide, step) in UPGRADE_STEPS {
        let page = tree.path().join(format!("docs/guides/{guide}.md"));
        fs::write(&page, format!("```sh\n{step}\n```\n{}", fs::read_to_string(&page)?))?;
    }
    Ok(tree)
}

/// Runs the README's first command, with today's binary for `cargo run`.
fn readme(lab: &Lab, tree: &Path) -> Result {
    let page = fs::read_to_string(tree.join("README.md"))?;
    let words = page.lines().find_map(|line| line.strip_prefix("cargo run -- "));
    let script = format!("\"$0\" {}", words.ok_or("the README has no command")?);
    let fixture = Fixture::new(lab, "readme", &lab.0.join("bin/sandbox"), &[])?;
    let said = read(fixture.program("sh", &["-c", &script]).arg(&fixture.binary))?;
    ensure(said.starts_with("hello from "), format!("it said {said:?}"))
}

/// Builds the examples as a user's crate that depends on today's library, and runs them.
fn rust(lab: &Lab, tree: &Path) -> Result {
    let package = tree.join("crates/sandbox");
    let manifest = format!(
        r#"workspace = {{}}
        package = {{ name = "release-examples", edition = "2024" }}
        dependencies.sandbox.path = {:?}
        dependencies.tokio = {{ version = "1", features = ["macros", "net", "rt-multi-thread", "time"] }}"#,
        root().join("crates/sandbox")
    );
    fs::write(package.join("Cargo.toml"), manifest)?;
    fs::copy(root().join("Cargo.lock"), package.join("Cargo.lock"))?;
    // Apart from today's examples, which have the same names.
    let built = target_dir().join("releases/examples");
    run(cargo(&["build", "--examples", "--target-dir"]).arg(&built).current_dir(package))?;
    let fixture = Fixture::new(lab, "examples", &lab.0.join("bin/sandbox"), &[])?;
    let said = read(&mut fixture.program(built.join("debug/examples/hello"), &[IMAGE]))?;
    ensure(said == "hello world from /tmp", format!("`hello` said {said:?}"))?;
    run(&mut fixture.program(built.join("debug/examples/own_runtime"), &[]))
}

/// Runs the pages' Python blocks, and the two guides that need the Python package.
fn in_python(lab: &Lab, tree: &Path) -> Result {
    python::install(lab, "dev", &["package", "hermes", "inspect"])?;
    let fixture = Fixture::new(lab, "examples", &lab.0.join("bin/sandbox"), &[])?;
    let mut blocks = fixture.program(python::program(lab, "package", "python"), &[]);
    run(blocks
        .arg(root().join("xtask/src/compat/python_blocks.py"))
        .arg(tree.join("docs"))
        .arg(IMAGE))?;
    // Today's tests follow the guides of the tree that they are in.
    fs::create_dir_all(tree.join(python::TESTS))?;
    run(Command::new("cp")
        .arg("-rT")
        .args([root(), tree.into()].map(|it| it.join(python::TESTS))))?;
    python::test_harness(lab, tree, "hermes", &["the_guide_to"])?;
    python::test_harness(lab, tree, "inspect", &["the_guide_to"])
}

/// Has the conformance suite follow the release's guide for `target`.
fn guide<T>(lab: &Lab, tree: &Path, target: &str, engine: Result<T>) -> Outcome {
    match (engine, build_conformance(lab)) {
        (Err(why), _) => Outcome::Skipped(why.to_string()),
        (_, Err(error)) => Outcome::Failed(error.to_string()),
        (Ok(_running), Ok(program)) => {
            let mut suite = conformance(lab, &program, target);
            run_cases(suite.arg("guides::").env("SANDBOX_TEST_DOCS", tree.join("docs")))
        }
    }
}
