//! `cargo xtask dist`: builds the static binary and the wheel for x86-64, and tries each where there is no Rust.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::lab::{Lab, cargo, read, run, target_dir};
use crate::report::{Outcome, Report};

const TARGET: &str = "x86_64-unknown-linux-gnu";
const BINARY: &str = concat!("sandbox-", env!("CARGO_PKG_VERSION"), "-x86_64-linux");
const CHECKSUMS: &str = "SHA256SUMS";

/// Runs in a lab image that has the built files in `/dist`. Its arguments are the kind of file, and the binary's name.
const TRIAL: &str = include_str!("dist/trial.sh");

pub fn build() -> Result {
    let (lab, dist) = (Lab::open()?, target_dir().join("dist"));
    // Only an earlier run leaves this directory.
    let _ = fs::remove_dir_all(&dist);
    fs::create_dir_all(&dist)?;
    let guest = build_binary(&dist)?;
    run(lab.script("python", &["manylinux"]).arg(&dist).env("PREBUILT_SANDBOX_GUEST", guest))?;
    let mut names: Vec<_> = fs::read_dir(&dist)?.flatten().map(|file| file.file_name()).collect();
    names.sort();
    let sums = read(Command::new("sha256sum").args(names).current_dir(&dist))?;
    fs::write(dist.join(CHECKSUMS), format!("{sums}\n"))?;
    println!("{}:\n{sums}", dist.display());

    let mut report = Report::default();
    for (kind, image) in [("binary", "busybox"), ("binary", "debian"), ("wheel", "debian")] {
        let trial = || Outcome::of(lab.docker(), |()| try_in(image, kind, &dist));
        report.run(&format!("the {kind} in {image}"), trial);
    }
    report.finish()
}

/// Builds the binary into `dist`, and gives the guest that it embeds.
fn build_binary(dist: &Path) -> Result<PathBuf> {
    let build = ["build", "--locked", "--release", "--package", "sandbox-cli", "--target", TARGET];
    // A fixed address makes it start sooner, as sandbox-cli's build script says.
    let flags = "-Ctarget-feature=+crt-static -Crelocation-model=static";
    let messages = read(
        cargo(&build)
            .args(["--message-format", "json-render-diagnostics"])
            .env("RUSTFLAGS", flags)
            .stderr(std::process::Stdio::inherit()),
    )?;
    fs::copy(target_dir().join(TARGET).join("release/sandbox"), dist.join(BINARY))?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str(line).ok());
    let out_dir = |message: serde_json::Value| message["out_dir"].as_str().map(PathBuf::from);
    let mut guests = messages.filter_map(out_dir).map(|dir| dir.join("guest"));
    Ok(guests.find(|guest| guest.is_file()).ok_or("the build has left no guest")?)
}

fn try_in(image: &str, kind: &str, dist: &Path) -> Result {
    let mut docker = Command::new("docker");
    docker.args(["run", "--rm", "--init", "--pull=never", "--network=none"]);
    // A sandbox needs namespaces and mounts of its own, which Docker's defaults forbid.
    let lifted = ["seccomp", "systempaths", "apparmor"];
    docker.args(lifted.map(|it| format!("--security-opt={it}=unconfined")));
    docker.arg("--cap-add=SYS_ADMIN");
    docker.args(["--tmpfs", "/state:exec", "--env", "SANDBOX_STATE_DIR=/state/sandbox"]);
    docker.arg("--volume").arg(format!("{}:/dist:ro", dist.display()));
    run(docker.args([&format!("sandbox-lab/{image}"), "sh", "-c", TRIAL, "sh", kind, BINARY]))
}
