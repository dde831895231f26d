//! Building a Dockerfile with an engine's own program. The API alone would not reach BuildKit, which today's files need.

use std::collections::VecDeque;
use std::path::Path;
use std::process::Stdio;

use sandbox_domain::build::Build;
use sandbox_domain::ports::OnProgress;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::{Error, ErrorKind, Progress, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::Command;

/// How much of a failed build's output its error has.
const MAX_LINES: usize = 40;
const MAX_LINE: u64 = 1000;

/// Runs `program build`. `global` are the flags that come before that word.
pub async fn run(
    caller: &Caller,
    program: &Path,
    global: &[String],
    build: &Build,
    names: &[String],
    progress: OnProgress,
) -> Result<()> {
    let mut command = Command::new(program);
    command.args(global).args(["build", "--force-rm", "--file"]).arg(&build.dockerfile);
    command.args(flags(build, names)).arg(&build.context).env_clear().envs(&caller.variables);
    let not_run = |error: std::io::Error| {
        let message = format!("cannot run {} to build {build}: {error}", program.display());
        Error::new(
            ErrorKind::EngineUnavailable,
            message,
            "install it, or use {set runtime=native}, which builds by itself",
        )
        .caused_by(error)
    };
    let (output, writer) = std::io::pipe().map_err(not_run)?;
    command.stdin(Stdio::null()).stdout(writer.try_clone().map_err(not_run)?).stderr(writer);
    let mut child =
        command.env("BUILDKIT_PROGRESS", "plain").kill_on_drop(true).spawn().map_err(not_run)?;
    drop(command);
    let mut output = BufReader::new(pipe::Receiver::from_owned_fd(output.into()).map_err(not_run)?);
    let (mut last_lines, mut line) = (VecDeque::new(), Vec::new());
    while (&mut output).take(MAX_LINE).read_until(b'\n', &mut line).await.map_err(not_run)? > 0 {
        let text = String::from_utf8_lossy(&std::mem::take(&mut line)).trim_end().to_owned();
        if is_a_step(&text) {
            progress(Progress::new(&format!("{text:.120}"), 0, None, true));
        }
        last_lines.push_back(text);
        last_lines.drain(..last_lines.len().saturating_sub(MAX_LINES));
    }
    if child.wait().await.map_err(not_run)?.success() {
        return Ok(());
    }
    let message = format!("cannot build {build}:\n{}", Vec::from(last_lines).join("\n").trim());
    Err(Error::new(ErrorKind::ImageUnavailable, message, "correct the step that failed"))
}

fn flags(build: &Build, names: &[String]) -> Vec<String> {
    let mut flags: Vec<_> = names.iter().map(|name| format!("--tag={name}")).collect();
    flags.extend(build.args.iter().map(|(name, value)| format!("--build-arg={name}={value}")));
    flags.extend(build.target.iter().map(|stage| format!("--target={stage}")));
    flags.extend(build.platform.iter().map(|platform| format!("--platform={platform}")));
    flags.extend(build.no_cache.then(|| "--no-cache".into()));
    flags.extend(build.pull.then(|| "--pull".into()));
    flags
}

/// Whether a line announces a step, as Docker's two builders and Podman each write that.
fn is_a_step(line: &str) -> bool {
    let after_number =
        line.strip_prefix('#').and_then(|rest| rest.split_once(' ')).map(|(_, rest)| rest);
    let is_buildkits =
        after_number.is_some_and(|rest| rest.starts_with('[') && !rest.starts_with("[internal]"));
    is_buildkits
        || line.starts_with("Step ")
        || line.starts_with("STEP ")
        || line.contains("] STEP ")
}
