//! `guest git ARGUMENTS`: runs the sandbox's git for the host.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use sandbox_protocol::{Failure, FailureKind};

use crate::files::helper::{self, Input};

const MAX_REASON: u64 = 2000;

pub fn run() -> io::Result<()> {
    helper::run(|(), arguments, input, _| {
        git(Command::new("git").args(arguments), input)
            .unwrap_or_else(|error| Err(Failure::io("git", error)))
    })
}

/// Git writes straight to this process's stdout. The inner error is git's own.
fn git(command: &mut Command, input: &mut Input) -> io::Result<Result<(), Failure>> {
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (Some(mut stdin), Some(mut stderr)) = (child.stdin.take(), child.stderr.take()) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    let reason = thread::Builder::new().spawn(move || {
        let mut reason = Vec::new();
        (&mut stderr).take(MAX_REASON).read_to_end(&mut reason)?;
        io::copy(&mut stderr, &mut io::sink()).map(|_| reason)
    })?;
    // If git stops reading, its status says why. An input that was cut off must not pass for a whole one.
    if io::copy(input, &mut stdin).is_err_and(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        kill_process(Pid::from_child(&child), Signal::INT)?;
        child.wait()?;
    }
    drop(stdin);
    if child.wait()?.success() {
        return Ok(Ok(()));
    }
    let reason = reason.join().unwrap_or(Ok(Vec::new()))?;
    Ok(Err(Failure::new(FailureKind::InvalidInput, String::from_utf8_lossy(&reason).trim())))
}
