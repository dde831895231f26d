//! Keeps a detached command's `PATH` through a login shell, which on Debian would replace it with a fixed one.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::process::Command;

use crate::best_effort::best_effort;

/// It sorts first, so that the image's own scripts can add to the result.
const SCRIPT_FILE: &str = "/etc/profile.d/00-0-sandbox-path.sh";
const SCRIPT: &str = "[ -z \"${SANDBOX_PATH-}\" ] || PATH=$SANDBOX_PATH\nunset SANDBOX_PATH\n";

/// Adds the script to the image's profile, unless it is there or cannot be.
pub fn install() {
    let file = std::fs::File::options().write(true).create_new(true).mode(0o644).open(SCRIPT_FILE);
    best_effort(file.and_then(|mut file| file.write_all(SCRIPT.as_bytes())));
}

pub fn pass_on(command: &mut Command) {
    let path = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, path)| path);
    if let Some(path) = path.map(ToOwned::to_owned) {
        command.env("SANDBOX_PATH", path);
    }
}
