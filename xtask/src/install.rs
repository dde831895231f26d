//! `cargo xtask install-check`: each way of installing gives what works away from the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Result;
use crate::fixture::Fixture;
use crate::lab::{Lab, cargo, read, root, run, target_dir};

pub fn check() -> Result {
    let lab = Lab::open()?;
    lab.docker()?;
    let work = lab.0.join("install");
    // Only an earlier run leaves this directory, and the one for packages below.
    let _ = fs::remove_dir_all(&work);
    fs::create_dir_all(work.join("crates"))?;
    run(install_from_git(&work.join("from-git"), &target_dir(), "dev").current_dir(&work))?;
    try_out(&lab, &work.join("from-git"))?;

    let _ = fs::remove_dir_all(target_dir().join("package"));
    run(&mut cargo(&["package", "--workspace", "--allow-dirty", "--no-verify"]))?;
    for package in fs::read_dir(target_dir().join("package"))?
        .flatten()
        .filter(|file| file.path().extension().is_some_and(|ending| ending == "crate"))
    {
        run(Command::new("tar").arg("-xmf").arg(package.path()).current_dir(work.join("crates")))?;
    }
    // The unpacked crates stand in for a registry that has them.
    let mut from_crates = install(&work.join("from-crates"), &target_dir(), "dev");
    from_crates.current_dir(&work);
    for dir in fs::read_dir(work.join("crates"))?.flatten() {
        let dir_name = dir.file_name().to_string_lossy().into_owned();
        match dir_name.rsplit_once('-').map_or("", |(name, _)| name) {
            "sandbox-cli" => from_crates.arg("--path").arg(dir.path()),
            "xtask" | "sandbox-python" | "sandbox-tests" => continue,
            name => from_crates
                .arg("--config")
                .arg(format!("patch.crates-io.{name}.path={:?}", dir.path())),
        };
    }
    run(&mut from_crates)?;
    fs::remove_dir_all(work.join("crates"))?;
    try_out(&lab, &work.join("from-crates"))?;
    check_pip(&lab, &work.join("venv"))?;
    Ok(fs::remove_dir_all(work)?)
}

/// Installs with pip from a git URL, and tries the result. The Python suites install the wheel.
fn check_pip(lab: &Lab, venv: &Path) -> Result {
    run(Command::new("python3").args(["-m", "venv"]).arg(venv))?;
    let installed = run(Command::new(venv.join("bin/pip"))
        .args(["install", "--quiet", &format!("git+file://{}", root().display())])
        .current_dir(venv)
        .env("MATURIN_PEP517_ARGS", "--profile dev --strip")
        .env("CARGO_TARGET_DIR", target_dir()));
    // Cargo would take what it built from pip's clone, which is now gone, for this checkout's own.
    run(&mut cargo(&["clean", "--workspace"]))?;
    installed?;
    try_command(lab, venv)?;
    let fixture = Fixture::new(lab, "install", &venv.join("bin/sandbox"), &[])?;
    let code = "from sandbox_rs import Sandbox; print(Sandbox.private().exec('pwd').stdout)";
    match &*read(&mut fixture.program(venv.join("bin/python"), &["-c", code]))? {
        "/workspace" => Ok(()),
        said => Err(format!("the package that pip installed said {said:?}").into()),
    }
}

/// `cargo install`. The profile `dev` will do where what is shipped is checked, and not its speed.
fn install(prefix: &Path, build_dir: &Path, profile: &str) -> Command {
    let mut command = cargo(&["install", "--profile", profile, "--target-dir"]);
    command.arg(build_dir).arg("--root").arg(prefix);
    command.env("CARGO_PROFILE_DEV_DEBUG", "false");
    command
}

pub fn install_from_git(prefix: &Path, build_dir: &Path, profile: &str) -> Command {
    let mut command = install(prefix, build_dir, profile);
    command.args(["--locked", "--git", &format!("file://{}", root().display())]);
    command
}

fn try_out(lab: &Lab, prefix: &Path) -> Result {
    if fs::read_dir(prefix.join("bin"))?.count() != 1 {
        return Err(format!("{} does not have exactly one binary", prefix.display()).into());
    }
    try_command(lab, prefix)
}

fn try_command(lab: &Lab, prefix: &Path) -> Result {
    for (runtime, env) in [("native", &[][..]), ("api", &[("SANDBOX_IMAGE", "sandbox-lab/debian")])]
    {
        let fixture = Fixture::new(lab, "install", &prefix.join("bin/sandbox"), env)?;
        read(&mut fixture.sandbox(&["exec", "cd /tmp; export WHO=world"]))?;
        let said = read(&mut fixture.sandbox(&["exec", "echo hello $WHO from $PWD"]))?;
        if said != "hello world from /tmp" || fixture.json(&["status"])?["runtime"] != runtime {
            return Err(format!("{} said {said:?} on {runtime}", prefix.display()).into());
        }
        println!("{}: works on {runtime}", prefix.display());
    }
    Ok(())
}
