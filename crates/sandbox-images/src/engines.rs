//! Taking an image that Docker or Podman has on this machine, through their own programs.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use sandbox_domain::caller::Caller;

use crate::archive::Archive;

/// An engine that takes longer to say what it has is passed over.
const PATIENCE: Duration = Duration::from_secs(10);

fn command(caller: &Caller, program: &str, words: &[&str]) -> Command {
    let mut command = Command::new(program);
    command
        .args(words)
        .env_clear()
        .envs(&caller.variables)
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    command
}

fn has(caller: &Caller, program: &str, name: &str) -> bool {
    let Ok(mut child) =
        command(caller, program, &["image", "inspect", name]).stdout(Stdio::null()).spawn()
    else {
        return false;
    };
    let started = Instant::now();
    while matches!(child.try_wait(), Ok(None)) && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(5));
    }
    let _ = child.kill();
    child.wait().is_ok_and(|status| status.success())
}

/// Podman would set itself up for a user who has never used it.
fn has_used_podman(caller: &Caller) -> bool {
    let data = if rustix::process::geteuid().is_root() {
        Some("/var/lib".into())
    } else {
        caller.base_folder("XDG_DATA_HOME", ".local/share")
    };
    data.is_some_and(|folder| folder.join("containers/storage").exists())
}

/// `name` is that of an image, and so is no flag. `None` if no engine has it.
pub fn save(caller: &Caller, name: &str, scratch: &Path) -> io::Result<Option<Archive>> {
    let programs = [Some("docker"), has_used_podman(caller).then_some("podman")];
    let Some(program) = programs.into_iter().flatten().find(|program| has(caller, program, name))
    else {
        return Ok(None);
    };
    let mut child = command(caller, program, &["save", name]).stdout(Stdio::piped()).spawn()?;
    let archive = child.stdout.take().map(|output| Archive::spool(output, scratch)).transpose();
    let status = child.wait()?;
    let archive = archive?;
    if status.success() {
        Ok(archive)
    } else {
        Err(io::Error::other(format!("`{program} save` ended with {status}")))
    }
}
