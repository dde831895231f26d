//! Running the commands that give secrets' values, and running them again when a value is old or rejected.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::{Pid, Signal, kill_process_group};
use sandbox_domain::network::hostnames::excerpt;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::secret_commands::{LastRun, SecretCommand, next_run};
use sandbox_domain::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
/// How long its pipes are read after its end. A daemon that it has started may hold them for good.
const PIPE_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_OUTPUT: u64 = 64 << 10;

/// Kills a command and all that it started, unless it has ended by itself.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // It fails only if all have ended.
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

async fn read_some(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) {
    if let Some(pipe) = pipe {
        // What could be read is judged.
        let _ = pipe.take(MAX_OUTPUT).read_to_end(into).await;
    }
}

/// Runs a secret's command in `/`, with only these variables, and gives the value that it prints.
pub async fn run_command(
    command: &SecretCommand,
    environment: &[(String, String)],
) -> Result<String> {
    let mut child = tokio::process::Command::new("/bin/sh")
        .args(["-c", &command.script])
        .current_dir("/")
        .env_clear()
        .envs(environment.iter().cloned())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(|error| command.failed(format_args!("did not start: {error}")))?;
    let mut group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let pipes = (child.stdout.take(), child.stderr.take());
    let read = async {
        tokio::join!(read_some(pipes.0, &mut stdout), read_some(pipes.1, &mut stderr));
    };
    let run = async {
        tokio::select! {
            () = read => {}
            () = async { drop(child.wait().await); sleep(PIPE_TIMEOUT).await } => {}
        }
        child.wait().await
    };
    let status = timeout(COMMAND_TIMEOUT, run)
        .await
        .map_err(|_| command.failed("did not end in 20 s"))?
        .map_err(|error| command.failed(format_args!("was lost: {error}")))?;
    group.0 = None;
    if !status.success() {
        let said = excerpt(String::from_utf8_lossy(&stderr).trim());
        return Err(command.failed(format!("failed ({status}) {said}").trim_end()));
    }
    command.value_in(stdout)
}

fn now() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

/// The commands in force, by their secrets' names.
#[derive(Clone, Default)]
pub struct Commands {
    renewals: BTreeMap<String, Arc<Renewal>>,
    environment: Arc<[(String, String)]>,
}

struct Renewal {
    command: SecretCommand,
    /// It is locked during a run, so that many requests cause one.
    last: Mutex<Option<(LastRun, Option<Error>)>>,
    is_rejected: AtomicBool,
}

impl Commands {
    /// Takes on `given` commands, and drops those that `policy` no longer has. One that has just given one of `values` is not due.
    pub fn update(
        &mut self,
        policy: &Policy,
        given: Vec<SecretCommand>,
        environment: Vec<(String, String)>,
        values: &BTreeMap<String, String>,
    ) {
        if !given.is_empty() {
            self.environment = environment.into();
        }
        let is_in_use = |command: &SecretCommand| policy.commands_in_use().any(|it| it == command);
        self.renewals.retain(|_, renewal| is_in_use(&renewal.command));
        for command in given.into_iter().filter(is_in_use) {
            let name = command.name.as_str().to_owned();
            let last = values.get(&name).map(|_| (LastRun { at: now(), has_failed: false }, None));
            let new = || Renewal { command, last: last.into(), is_rejected: false.into() };
            self.renewals.entry(name).or_insert_with(|| new().into());
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.renewals.contains_key(name)
    }

    pub fn note_rejected(&self, name: &str) {
        if let Some(renewal) = self.renewals.get(name) {
            renewal.is_rejected.store(true, Ordering::Relaxed);
        }
    }

    /// Runs the secret's command if that is due, and hands a new value to `store`. The error is that of the last run.
    pub async fn renew(&self, name: &str, store: impl FnOnce(String)) -> Result<()> {
        let Some(renewal) = self.renewals.get(name) else { return Ok(()) };
        let mut last = renewal.last.lock().await;
        let is_rejected = renewal.is_rejected.load(Ordering::Relaxed);
        if let Some(delay) = next_run(last.as_ref().map(|(run, _)| *run), is_rejected, now()) {
            sleep(Duration::from_millis(delay)).await;
            let failure = run_command(&renewal.command, &self.environment).await.map(store).err();
            tracing::info!(name, has_failed = failure.is_some(), "ran the command of a secret");
            renewal.is_rejected.store(false, Ordering::Relaxed);
            *last = Some((LastRun { at: now(), has_failed: failure.is_some() }, failure));
        }
        last.as_ref().and_then(|(_, failure)| failure.clone()).map_or(Ok(()), Err)
    }

    /// The names of the secrets whose commands have not yet run, or failed when they last did.
    pub fn unsettled(&self) -> impl Iterator<Item = &str> {
        let is_unsettled = |renewal: &Renewal| {
            renewal.last.try_lock().is_ok_and(|last| last.as_ref().is_none_or(|it| it.0.has_failed))
        };
        self.renewals.iter().filter(move |(_, it)| is_unsettled(it)).map(|(name, _)| name.as_str())
    }
}
