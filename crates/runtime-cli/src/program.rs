//! Finding and running the engine's program.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::ports::Stream;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_engine::archives::{BUFFER_SIZE, Tar};
use sandbox_engine::refusals::Answer;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::compat::TokioAsyncReadCompatExt;
use tokio_util::io::StreamReader;

/// Where Docker Desktop, OrbStack and Homebrew put `docker`, for callers that lack a login shell's PATH.
const DEFAULT_PATHS: [&str; 4] = [
    "/usr/local/bin/docker",
    "/opt/homebrew/bin/docker",
    "/Applications/Docker.app/Contents/Resources/bin/docker",
    "/Applications/OrbStack.app/Contents/MacOS/xbin/docker",
];

/// Stdout, or the reason that the program gave for failing.
pub type CallResult = Result<String, String>;

/// Finds `binary`; else `docker` or `podman` on PATH; else Docker at one of its default paths.
pub fn find(caller: &Caller, binary: Option<&Path>) -> Result<PathBuf> {
    let on_path = |name: &Path| sandbox_engine::discovery::on_path(caller, name);
    let (found, sought) = match binary {
        Some(binary) if binary.is_absolute() => {
            (binary.exists().then(|| binary.to_owned()), binary.display().to_string())
        }
        Some(binary) => (on_path(binary), binary.display().to_string()),
        None => {
            let usual = || DEFAULT_PATHS.map(PathBuf::from).into_iter().find(|file| file.is_file());
            (
                on_path("docker".as_ref()).or_else(|| on_path("podman".as_ref())).or_else(usual),
                "docker or podman".into(),
            )
        }
    };
    found.ok_or_else(|| {
        let hint = "install Docker or Podman, set `engine_binary` to its path, or use {set runtime=native}";
        Error::new(ErrorKind::EngineUnavailable, format!("the engine's program ({sought}) was not found"), hint)
    })
}

/// The engine's program, ready to be run.
#[derive(Clone)]
pub struct Program {
    /// The caller, in whose environment it runs.
    pub caller: Arc<Caller>,
    pub path: PathBuf,
    /// Whether it leaves a monitor behind, which must not keep what is this caller's.
    pub leaves_monitor: bool,
}

impl Program {
    /// Starts the program with `env` laid over the caller's variables. `None` unsets one.
    fn spawn(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        env: &[(String, Option<String>)],
    ) -> Result<(Child, ChildStdin, ChildStdout, ChildStderr)> {
        let mut command = Command::new(&self.path);
        command.args(arguments).env_clear().envs(&self.caller.variables).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C at the terminal is for the caller, who ends the command in good order.
        command.process_group(0);
        if self.leaves_monitor {
            #[cfg(target_os = "linux")]
            crate::monitor::detach(&mut command);
        }
        for (name, value) in env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let mut child = command.spawn().map_err(|error| self.not_runnable(error))?;
        match (child.stdin.take(), child.stdout.take(), child.stderr.take()) {
            (Some(stdin), Some(stdout), Some(stderr)) => Ok((child, stdin, stdout, stderr)),
            _ => Err(self.not_runnable(io::ErrorKind::BrokenPipe.into())),
        }
    }

    fn not_runnable(&self, error: io::Error) -> Error {
        let hint = "make it executable, or set `engine_binary` to a working docker or podman";
        let message = format!("{} cannot be run: {error}", self.path.display());
        Error::new(ErrorKind::EngineUnavailable, message, hint).caused_by(error)
    }

    pub async fn run(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<CallResult> {
        let (stdout, failure) = self.run_with_input(arguments, tokio::io::empty(), &[]).await?;
        Ok(failure.map_or(Ok(stdout), Err))
    }

    /// Feeds it `input`. Gives its stdout, also after a failure, and the reason if it failed.
    pub async fn run_with_input(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: impl AsyncRead + Unpin,
        env: &[(String, Option<String>)],
    ) -> Result<(String, Option<String>)> {
        let (mut child, mut stdin, stdout, stderr) = self.spawn(arguments, env)?;
        child.stdout = Some(stdout);
        child.stderr = Some(stderr);
        let feed = async move {
            // A program that stops reading, or gets too little, fails and says why.
            let _ =
                tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_SIZE, input), &mut stdin)
                    .await;
        };
        let ((), output) = tokio::join!(feed, child.wait_with_output());
        let output = output.map_err(|error| self.not_runnable(error))?;
        Ok((String::from_utf8_lossy(&output.stdout).into_owned(), failure(&output)))
    }

    /// Gives its stdout as it comes, which ends in an error if the program fails. Or the reason, if it fails at once.
    pub async fn stream_output(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Answer<Tar>> {
        let (mut child, _, stdout, stderr) = self.spawn(arguments, &[])?;
        child.stderr = Some(stderr);
        let ending = async move {
            match child.wait_with_output().await.map(|output| failure(&output))? {
                Some(reason) => Err(io::Error::other(reason)),
                None => Ok(&[][..]),
            }
        };
        let ending = StreamReader::new(Box::pin(futures_util::stream::once(ending)));
        let mut all = BufReader::with_capacity(BUFFER_SIZE, stdout.chain(ending));
        let first = all.fill_buf().await.map(drop).map_err(|error| error.to_string());
        Ok(first.map(|()| Box::pin(all) as Tar))
    }

    /// Passes each line of both streams to `on_line` as it comes, and gives the last few.
    pub async fn follow(
        &self,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
        stall_timeout: Duration,
        on_line: impl Fn(&str),
    ) -> Result<CallResult> {
        let (mut child, _, stdout, stderr) = self.spawn(arguments, &[])?;
        let mut stdout = BufReader::new(stdout).lines();
        let mut stderr = BufReader::new(stderr).lines();
        let mut last = Vec::new();
        loop {
            let next = async {
                tokio::select! {
                    Ok(Some(line)) = stdout.next_line() => Some(line),
                    Ok(Some(line)) = stderr.next_line() => Some(line),
                    else => None,
                }
            };
            let Ok(line) = timeout(stall_timeout, next).await else {
                return Ok(Err("it stalled".into()));
            };
            let Some(line) = line else { break };
            on_line(&line);
            last.push(line);
            last.drain(..last.len().saturating_sub(5));
        }
        let succeeded = timeout(stall_timeout, child.wait())
            .await
            .is_ok_and(|status| status.is_ok_and(|status| status.success()));
        Ok(if succeeded { Ok(last.join("\n")) } else { Err(last.pop().unwrap_or_default()) })
    }

    /// Gives its stdin and stdout as one stream. What it says on stderr becomes the error that ends the stream.
    pub fn stream(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Stream> {
        let (mut child, stdin, stdout, stderr) = self.spawn(arguments, &[])?;
        let (in_use, dropped) = oneshot::channel::<()>();
        tokio::spawn(async move {
            tokio::select! {
                _ = child.wait() => {}
                // At the end of its input it leaves by itself, and tidies up as it would not if killed.
                _ = dropped => drop(timeout(Duration::from_secs(3), child.wait()).await),
            }
        });
        let stderr_error = futures_util::stream::once(async move {
            let _in_use = in_use;
            let mut text = Vec::new();
            // Whatever has been read by then is the message.
            let _ = timeout(Duration::from_secs(1), stderr.take(2048).read_to_end(&mut text)).await;
            Err::<&[u8], _>(io::Error::other(String::from_utf8_lossy(&text).trim().to_owned()))
        });
        let output = stdout.chain(StreamReader::new(Box::pin(stderr_error)));
        Ok(Box::pin(tokio::io::join(output, stdin).compat()))
    }
}

/// The reason that the program gave, if it failed.
fn failure(output: &std::process::Output) -> Option<String> {
    let reason = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    (!output.status.success())
        .then(|| if reason.is_empty() { output.status.to_string() } else { reason })
}
