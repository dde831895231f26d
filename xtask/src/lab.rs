//! Running programs, and the engines that the scripts in `xtask/lab` start.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Result;

/// The root of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().map(PathBuf::from).unwrap_or_default()
}

pub fn target_dir() -> PathBuf {
    std::env::var_os("CARGO_TARGET_DIR")
        .map_or_else(|| root().join("target"), |dir| root().join(dir))
}

pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = without_cargo_variables(env!("CARGO"));
    command.current_dir(root()).args(arguments);
    command
}

/// A program that does not get what `cargo run` set for this one. A build that it starts would
/// otherwise run each build script that watches those variables again, and compile all that follows from it.
fn without_cargo_variables(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        command.env_remove(name);
    }
    command
}

pub fn run(command: &mut Command) -> Result {
    let status = command.status().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("{command:?} failed: {status}").into()) }
}

/// Runs a program, and gives its trimmed stdout. The error of a failure has its stderr.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command
        .stdin(Stdio::null())
        .output()
        .map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{:?} failed: {}", command.get_program(), stderr.trim()).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Fails unless all these programs are installed.
pub fn require(programs: &[&str]) -> Result {
    let path = std::env::var("PATH")? + ":/usr/sbin";
    match programs
        .iter()
        .find(|program| !path.split(':').any(|dir| Path::new(dir).join(program).exists()))
    {
        Some(missing) => Err(format!("`{missing}` is not installed").into()),
        None => Ok(()),
    }
}

/// The directory for images, engines and scratch files. It is kept between runs, since the images take a minute.
pub struct Lab(pub PathBuf);

/// Runs its command when dropped, to stop what was started.
pub struct Running(pub Command);

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(error) = read(&mut self.0) {
            eprintln!("{error}");
        }
    }
}

impl Lab {
    pub fn open() -> Result<Self> {
        let uid = rustix::process::geteuid().as_raw();
        let dir = std::env::var_os("LAB_DIR")
            .map_or_else(|| std::env::temp_dir().join(format!("sandbox-lab-{uid}")), PathBuf::from);
        // Some cases run as another user, who must get to the binary and to their own directories.
        for part in ["", "bin", "worlds"] {
            fs::create_dir_all(dir.join(part))?;
            if fs::symlink_metadata(dir.join(part))?.uid() != uid {
                return Err(
                    format!("{} belongs to another user; set LAB_DIR", dir.display()).into()
                );
            }
            fs::set_permissions(dir.join(part), PermissionsExt::from_mode(0o755))?;
        }
        Ok(Self(dir))
    }

    /// Builds `sandbox`: for release, with the benchmark's stopwatch, or else as the tests do.
    pub fn build(&self, release: bool) -> Result<PathBuf> {
        run(&mut if release {
            let programs = ["--package", "sandbox-cli", "--bins", "--example", "timings"];
            cargo(&[&["build", "--locked", "--release"][..], &programs].concat())
        } else {
            cargo(&["test", "--locked", "--workspace", "--all-features", "--no-run", "--quiet"])
        })?;
        let built = if release { "release/sandbox" } else { "debug/sandbox" };
        self.place(&target_dir().join(built), "sandbox")
    }

    /// Copies a built program to the lab's `bin`.
    pub fn place(&self, built: &Path, name: &str) -> Result<PathBuf> {
        let binary = self.0.join("bin").join(name);
        // A program that runs cannot be overwritten. There may be none to remove.
        let _ = fs::remove_file(&binary);
        fs::copy(built, &binary)?;
        fs::set_permissions(&binary, PermissionsExt::from_mode(0o755))?;
        Ok(binary)
    }

    /// A call of the script `xtask/lab/NAME`.
    pub fn script(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = without_cargo_variables(root().join("xtask/lab").join(name));
        command.args(arguments).env("LAB_DIR", &self.0);
        command
    }

    /// Runs `NAME up ARGUMENTS`, and `NAME down ARGUMENTS` when the result is dropped.
    pub fn start(&self, name: &str, arguments: &[&str]) -> Result<Running> {
        let running = Running(self.script(name, &[&["down"], arguments].concat()));
        read(self.script(name, &["up"]).args(arguments))?;
        Ok(running)
    }

    /// Builds or imports the test images. `xtask/lab/images` describes the arguments.
    pub fn images(&self, arguments: &[&str]) -> Result {
        if !is_root() {
            return Err("building the test images needs root".into());
        }
        require(&["debootstrap", "busybox"])?;
        read(&mut self.script("images", arguments)).map(drop)
    }

    /// Gives the machine's own Docker the images.
    pub fn docker(&self) -> Result {
        read(Command::new("docker").arg("version"))
            .map_err(|error| format!("no Docker engine answers: {error}"))?;
        self.images(&["all", "docker"])
    }

    /// Starts Podman, with the images.
    pub fn podman(&self) -> Result<Running> {
        require(&["podman", "runc"])?;
        self.images(&["trees"])?;
        let running = self.start("podman", &[])?;
        self.images(&["all", &self.0.join("podman/podman").to_string_lossy()])?;
        Ok(running)
    }

    /// Starts an engine that may be restarted, and gives its address.
    pub fn private_docker(&self) -> Result<(Running, String)> {
        require(&["dockerd", "docker"])?;
        self.images(&["trees"])?;
        let running = self.start("dockerd", &[])?;
        let host = format!("unix://{}", self.0.join("dockerd/docker.sock").display());
        self.images(&["small", "docker", "-H", &host])?;
        Ok((running, host))
    }

    /// Starts a one-node cluster, with the images.
    pub fn cluster(&self) -> Result<Running> {
        require(&["micromamba", "containerd", "ctr", "runc", "catatonit", "ip", "openssl"])?;
        self.images(&["trees"])?;
        let running = self.start("kube", &[])?;
        self.images(&["kube"])?;
        Ok(running)
    }
}
