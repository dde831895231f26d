//! One caller's view of one task: its settings, and the ports to act through.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::drift::Wish;
use sandbox_domain::environment::Variables;
use sandbox_domain::identity::Identity;
use sandbox_domain::ports::{Engine, Engines, Host, Lock, OnProgress};
use sandbox_domain::settings::{Choices, Pull};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use tokio::time::{Instant, sleep};

use crate::relay::Shortcut;

/// Longer than any holder's own deadlines, pulls apart, which happen without the lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(180);

/// The settings that belong to a call. Changing them is no drift.
#[derive(Clone)]
pub struct Call {
    pub private: bool,
    pub recreate: bool,
    pub pull: Pull,
    pub cwd: String,
    pub timeout: Option<Duration>,
    pub env: Variables,
    /// Asked anew for each command, so that a rotated secret is fresh at once.
    pub forwarded: Arc<dyn Fn() -> Result<Variables> + Send + Sync>,
    /// The caller's current folder.
    pub here: Option<PathBuf>,
    /// The settings and env files in use.
    pub guarded: Vec<PathBuf>,
    pub progress: OnProgress,
    /// What reading the settings gave.
    pub notices: Vec<Notice>,
    /// The same, but worth saying only when a sandbox is created.
    pub creation_notices: Vec<Notice>,
}

impl Default for Call {
    /// For work that runs no command and creates nothing.
    fn default() -> Self {
        Self {
            private: false,
            recreate: false,
            pull: Pull::Never,
            cwd: "/".into(),
            timeout: None,
            env: Variables::new(),
            forwarded: Arc::new(|| Ok(Variables::new())),
            here: None,
            guarded: Vec::new(),
            progress: Arc::new(|_| {}),
            notices: Vec::new(),
            creation_notices: Vec::new(),
        }
    }
}

#[derive(Clone)]
pub struct Task {
    /// With the local owner.
    pub identity: Identity,
    pub choices: Choices,
    pub call: Call,
    pub host: Arc<dyn Host>,
    pub engines: Arc<dyn Engines>,
    pub shortcut: Option<Arc<dyn Shortcut>>,
}

impl Task {
    pub fn wish(&self, may_replace: bool) -> Wish<'_> {
        Wish { choices: &self.choices, here: self.call.here.as_deref(), may_replace }
    }

    pub(crate) fn identity_on(&self, engine: &dyn Engine) -> Identity {
        Identity {
            owner: engine.place().owner.unwrap_or_else(|| self.identity.owner.clone()),
            ..self.identity.clone()
        }
    }

    /// Keeps this host's other processes from changing the task's sandbox or record.
    pub(crate) async fn lock(&self) -> Result<Lock> {
        let (name, started) = (self.identity.name(), Instant::now());
        loop {
            if let Some(lock) = self.host.try_lock(&name)? {
                return Ok(lock);
            }
            if started.elapsed() > LOCK_PATIENCE {
                let message = format!(
                    "another process has been opening or removing task {:?} for minutes",
                    self.identity.task.as_str()
                );
                return Err(Error::new(
                    ErrorKind::EngineUnavailable,
                    message,
                    "resume or end that process, and try again",
                ));
            }
            sleep(
                (started.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(50)),
            )
            .await;
        }
    }

    pub(crate) fn not_found(&self) -> Error {
        let message = format!(
            "task {:?} of profile {:?} has no sandbox",
            self.identity.task.as_str(),
            self.identity.profile.as_str()
        );
        Error::new(
            ErrorKind::NotFound,
            message,
            "{list} lists those there are, and {open} creates one",
        )
    }
}
