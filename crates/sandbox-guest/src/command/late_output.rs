//! How long a command's output is still read after its shell has exited.
//!
//! A background process may hold the output open for ever, so it gets only a moment. A filter, as in
//! `exec > >(sort)`, prints the command's own output and ends by itself, so it gets longer.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Pid;
use sandbox_protocol::Finding;
use tokio::time::{Instant, sleep};

use crate::process::children::Child;
use crate::process::stream::Stream;
use crate::process::tree;
use crate::users::impersonate::read_process;

/// How long the output of any process that the command left behind is read.
pub const LEFTOVER_TIMEOUT: Duration = Duration::from_millis(100);
/// How long a filter's output is read. It has a limit because `echo x | server &` looks like a filter.
const FILTER_TIMEOUT: Duration = Duration::from_secs(2);

/// The processes that one command may leave behind.
pub struct LeftoverProcesses<'a> {
    shell: &'a Child,
    /// The command's own stdin, which a daemon inherits and which makes it no filter.
    stdin: Option<PathBuf>,
}

impl<'a> LeftoverProcesses<'a> {
    pub fn of(shell: &'a Child, stdin: &Stream) -> Self {
        let stdin = rustix::fs::fstat(stdin.fd()).ok();
        Self { shell, stdin: stdin.map(|pipe| format!("pipe:[{}]", pipe.st_ino).into()) }
    }

    /// Waits until their output is no longer worth waiting for. Gives a finding if a filter is cut off.
    pub async fn wait(&self) -> Option<Finding> {
        let deadline = Instant::now() + FILTER_TIMEOUT;
        loop {
            sleep(LEFTOVER_TIMEOUT).await;
            // Asked first, or a filter could get its input between the two questions and be missed by both.
            let may_become_one = self.shell.descendants().into_iter().any(is_connecting_a_pipe);
            match (self.has_filter(), Instant::now() < deadline) {
                (true, false) => break,
                (false, has_time) if !(may_become_one && has_time) => return None,
                _ => {}
            }
        }
        let what = "what a process that reads a pipe may print more than 2 s after the script's \
                    end: close its input, as with `exec >&-`, and then `wait $!`";
        Some(Finding::Skipped { what: what.into() })
    }

    /// Whether one of them reads a pipe to which none of them writes, and so has had all of its input.
    fn has_filter(&self) -> bool {
        let processes = self.shell.descendants();
        let pipes_at = |fd: &str| {
            processes.iter().filter_map(|pid| pipe_at(*pid, fd.as_ref())).collect::<Vec<_>>()
        };
        let written = [pipes_at("1"), pipes_at("2")].concat();
        pipes_at("0")
            .iter()
            .any(|pipe| Some(pipe) != self.stdin.as_ref() && !written.contains(pipe))
    }
}

/// Whether a subshell has yet to put a pipe in the place of a standard stream, as a filter does when it first runs.
/// On a busy machine that can be long after the script's end.
fn is_connecting_a_pipe(pid: Pid) -> bool {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let has_spare_pipe = || {
        let open = read_process(&process, || process.join("fd").read_dir()?.collect());
        let open: Vec<std::fs::DirEntry> = open.unwrap_or_default();
        let mut spare = open.iter().map(|fd| fd.file_name());
        spare.any(|fd| !matches!(fd.to_str(), Some("0" | "1" | "2")) && pipe_at(pid, &fd).is_some())
    };
    tree::is_our_shell(pid) && tree::is_runnable(pid) && has_spare_pipe()
}

/// The name, such as `pipe:[42]`, of the pipe that a process has open as `fd`.
fn pipe_at(pid: Pid, fd: &OsStr) -> Option<PathBuf> {
    let process = PathBuf::from(format!("/proc/{pid}"));
    let read = || process.join("fd").join(fd).read_link();
    let name = read_process(&process, read).ok()?;
    name.to_str()?.starts_with("pipe:").then_some(name)
}
