//! A served sandbox, for the length of one request.

use std::time::Duration;

use sandbox_core::{AtDeadline, Command, Event, Files, Outcome, Output, Sandbox};
use sandbox_domain::serve::launch::DEFAULT_USER;
use sandbox_domain::serve::lease::{Lease, Phase};
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::backend::Handle;

/// How long a template's ready command may fail. E2B's clients wait 60 s for a new sandbox.
const READY_TIMEOUT: Duration = Duration::from_secs(50);
const READY_INTERVAL: Duration = Duration::from_millis(50);
/// How much of a failed command's output is in its error.
const MAX_QUOTED: usize = 2048;
/// How much later than its lease a guest stops, so that a clock that is ahead ends nothing early.
const STOP_MARGIN: u64 = 2000;
/// Between the two readings that give the use of the CPUs.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// A sandbox that runs, and its lease.
pub struct Served {
    /// It stays with one boot, and so never wakes a sandbox or makes one again.
    pub sandbox: Sandbox,
    /// The lease as it was when the request began.
    pub lease: Lease,
    has_users: bool,
}

/// What a sandbox uses at this moment.
pub struct Metrics {
    /// How many CPUs are kept busy.
    pub busy_cpus: f64,
    /// Its memory, in bytes.
    pub memory: u64,
    /// The used and the whole bytes of its root's file system.
    pub disk: (u64, u64),
}

impl Handle {
    /// Gives a sandbox that has just been opened its default user.
    pub(super) async fn new(sandbox: &Sandbox, lease: &Lease) -> Result<Self> {
        let sandbox = sandbox.pinned().await;
        let has_users = match sandbox.add_user(DEFAULT_USER).await {
            Err(error) if error.kind() == ErrorKind::Unsupported => false,
            added => added.map(|()| true)?,
        };
        Ok(Self { sandbox, has_users, egress: lease.egress.clone() })
    }

    pub(super) fn serving(&self, lease: Lease) -> Served {
        Served { sandbox: self.sandbox.clone(), has_users: self.has_users, lease }
    }
}

impl Served {
    /// A program that runs as `user` and in `dir`, or else as the template says, with the sandbox's variables.
    pub fn program<'a>(
        &self,
        words: impl IntoIterator<Item = &'a str>,
        user: Option<&str>,
        dir: Option<&str>,
    ) -> Command {
        let mut command = Command::program(words).workdir(self.path(dir.unwrap_or_default()));
        if let Some(user) = self.user(user) {
            command = command.user(user);
        }
        self.lease.variables().fold(command, |command, (name, value)| command.env(name, value))
    }

    /// Its files. As at E2B, these have root's rights, and `user` owns what is new.
    pub fn files(&self, user: Option<&str>) -> Files {
        let files = self.sandbox.files().privileged();
        match self.user(user) {
            Some(user) => files.user(user),
            None => files,
        }
    }

    /// A client's path, as [`files`](Self::files) takes it.
    pub fn path(&self, path: &str) -> String {
        self.lease.launch.path(path)
    }

    /// Measures it, which takes a tenth of a second.
    pub async fn metrics(&self) -> Result<Metrics> {
        let before = self.sandbox.counters().await?;
        let started = Instant::now();
        sleep(SAMPLE_INTERVAL).await;
        let after = self.sandbox.counters().await?;
        let used = after.cpu_millis.unwrap_or(0).saturating_sub(before.cpu_millis.unwrap_or(0));
        Ok(Metrics {
            busy_cpus: Duration::from_millis(used).div_duration_f64(started.elapsed()),
            memory: after.memory_bytes.unwrap_or(0),
            disk: after.root_space.unwrap_or_default(),
        })
    }

    pub(super) fn has_users(&self) -> bool {
        self.has_users
    }

    pub(super) fn user<'a>(&'a self, asked: Option<&'a str>) -> Option<&'a str> {
        self.lease.launch.user_for(asked, self.has_users)
    }

    /// A template's script, in a login shell. That is bash where the image has it.
    pub(super) fn script(&self, script: &str, user: Option<&str>) -> Command {
        let choose = r#"[ -x /bin/bash ] && exec /bin/bash -l -c "$1"; exec /bin/sh -l -c "$1""#;
        self.program(["/bin/sh", "-c", choose, "sh", script], user, None)
    }

    /// Makes the user and the working directory that the template names, unless they are there.
    pub(super) async fn make_user_and_workdir(&self) -> Result<()> {
        if let Some(user) =
            self.user(None).filter(|user| *user != DEFAULT_USER && !user.contains(':'))
        {
            self.sandbox.add_user(user).await?;
        }
        match &self.lease.launch.workdir {
            Some(dir) => self.files(None).mkdir(dir).await,
            None => Ok(()),
        }
    }

    /// Starts the template's own program, and waits until that is ready. It must not fail meanwhile, or within `probation` after.
    pub(super) async fn start_program(&self, probation: Duration) -> Result<()> {
        let Some(script) = &self.lease.launch.start else { return self.until_ready().await };
        let label = serde_json::json!({ "config": { "cmd": "/bin/bash", "args": ["-l", "-c", script] }, "tag": "start" });
        let mut program = self
            .sandbox
            .spawn_detached(self.script(script, None), &label.to_string(), None)
            .await?;
        let failure = async {
            let mut tail = Vec::new();
            loop {
                match program.next().await? {
                    Event::Stdout(bytes) | Event::Stderr(bytes) => tail.extend(bytes),
                    // It may have left a daemon, or have been a shell with no input.
                    Event::Finished(output) if output.success() => std::future::pending().await,
                    Event::Finished(output) => {
                        let message = format!("the start command {}", how_it_ended(&output, &tail));
                        return Err(Error::new(
                            ErrorKind::StartFailed,
                            message,
                            "correct the template",
                        ));
                    }
                    _ => {}
                }
                tail.drain(..tail.len().saturating_sub(MAX_QUOTED));
            }
        };
        let ready = async {
            self.until_ready().await?;
            sleep(probation).await;
            Ok(())
        };
        tokio::select! {
            failed = failure => failed,
            ready = ready => ready,
        }
    }

    async fn until_ready(&self) -> Result<()> {
        let Some(script) = &self.lease.launch.ready else { return Ok(()) };
        let deadline = Instant::now() + READY_TIMEOUT;
        loop {
            let left = deadline.saturating_duration_since(Instant::now()).max(READY_INTERVAL);
            let output = self
                .sandbox
                .exec(self.script(script, None).timeout(left).max_output(MAX_QUOTED))
                .await?;
            if output.success() {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let message = format!(
                    "the ready command {} after {} s",
                    how_it_ended(&output, output.stderr()),
                    READY_TIMEOUT.as_secs()
                );
                return Err(Error::new(
                    ErrorKind::StartFailed,
                    message,
                    "check the template's start and ready commands",
                ));
            }
            sleep(READY_INTERVAL).await;
        }
    }

    /// Tells the guest what the lease says, so that this holds also while no server runs.
    pub(super) async fn follow_lease(&self, now: u64) -> Result<()> {
        if self.lease.phase(now) != Phase::Running {
            return self.sandbox.pause().await;
        }
        let left = self.lease.deadline - now;
        let (left, action) = match self.lease.auto_pause {
            Some(_) => (left, AtDeadline::Pause),
            None => (left + STOP_MARGIN, AtDeadline::Stop),
        };
        self.sandbox.set_deadline(Duration::from_millis(left), action).await?;
        self.sandbox.resume().await
    }
}

/// The end of a command that failed, with what it has `said`.
pub(super) fn how_it_ended(output: &Output, said: &[u8]) -> String {
    let how = match output.outcome() {
        Outcome::TimedOut => "timed out".into(),
        Outcome::OutOfMemory => "ran out of memory".into(),
        _ => format!("exited with {}", output.exit_code()),
    };
    match String::from_utf8_lossy(said).trim() {
        "" => how,
        said => format!("{how} ({said})"),
    }
}
