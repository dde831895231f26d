//! Taking an image that Docker or Podman has on this machine, through their own programs.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use sandbox_domain::settings::caller::Caller;

use crate::archive::Archive;
use crate::store::digits;

/// For an engine to say what it has. One that takes longer is skipped.
const INSPECT_TIMEOUT: Duration = Duration::from_secs(10);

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

/// The id of the image that `program` would run for `name`, if it has one.
fn id_of(caller: &Caller, program: &str, name: &str) -> Option<String> {
    let mut inspect = command(caller, program, &["image", "inspect", "--format={{.Id}}", name]);
    let mut child = inspect.stdout(Stdio::piped()).spawn().ok()?;
    let started = Instant::now();
    while matches!(child.try_wait(), Ok(None)) && started.elapsed() < INSPECT_TIMEOUT {
        std::thread::sleep(Duration::from_millis(5));
    }
    // It has usually ended by now.
    let _ = child.kill();
    child.wait().ok().filter(ExitStatus::success)?;
    let mut id = String::new();
    BufReader::new(child.stdout?).read_line(&mut id).ok()?;
    // Podman leaves out the algorithm.
    let id = format!("sha256:{}", id.trim().trim_start_matches("sha256:"));
    digits(&id).is_some().then_some(id)
}

/// Whether Podman has storage for this user. Asked anything, it would otherwise set itself up.
fn has_used_podman(caller: &Caller) -> bool {
    let data = if rustix::process::geteuid().is_root() {
        Some("/var/lib".into())
    } else {
        caller.base_dir("XDG_DATA_HOME", ".local/share")
    };
    data.is_some_and(|dir| dir.join("containers/storage").exists())
}

/// Exports an image from the first engine that has it, if any does. `name` has been parsed, and so is no flag.
pub fn save(caller: &Caller, name: &str, scratch: &Path) -> io::Result<Option<Archive>> {
    let programs = [Some("docker"), has_used_podman(caller).then_some("podman")];
    let with_id = |program| Some((program, id_of(caller, program, name)?));
    let Some((program, id)) = programs.into_iter().flatten().find_map(with_id) else {
        return Ok(None);
    };
    // Given a name with no tag, Docker would save every tag of it.
    let mut child = command(caller, program, &["save", &id]).stdout(Stdio::piped()).spawn()?;
    let archive = child.stdout.take().map(|output| Archive::spool(output, scratch)).transpose();
    let status = child.wait()?;
    let archive = archive?;
    if status.success() {
        Ok(archive)
    } else {
        Err(io::Error::other(format!("`{program} save` ended with {status}")))
    }
}
