//! What one caller wants of one task, and the ports to act through. It is data, and does nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sandbox_domain::diagnostics::hint::{self, Wording};
use sandbox_domain::lifecycle::drift::DriftCheck;
use sandbox_domain::mounts::host_paths::PathTrace;
use sandbox_domain::mounts::layout::ProtectedPaths;
use sandbox_domain::network::gate_config::{GateConfig, GateReport};
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::ports::{
    Engine, Engines, Host, OnProgress, SnapshotStores, Stream, WorkingCopies,
};
use sandbox_domain::runtime::capabilities::RuntimeTraits;
use sandbox_domain::runtime::selection;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::environment::{EnvName, Variables};
use sandbox_domain::settings::{Choices, Given, Pull, Runtime};
use sandbox_domain::state::identity::{Identity, Name};
use sandbox_domain::state::record::{CreationMetadata, Record};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_protocol::talk::Guest;
use serde::{Deserialize, Serialize};

/// Values that may have to be waited for, since an env file can be a pipe.
type Lookup = futures_util::future::BoxFuture<'static, Result<Variables>>;

/// Reads the rules that a settings file has now. `None` if there is no such file.
pub type ReadRules = Arc<dyn Fn(&Path) -> Result<Option<Policy>> + Send + Sync>;

/// The settings that belong to a call. Changing them is no drift.
#[derive(Clone)]
pub struct Call {
    pub private: bool,
    pub recreate: bool,
    /// The snapshot of the task that a private sandbox starts from.
    pub from: Option<Name>,
    pub pull: Pull,
    /// With none, each sandbox has its own.
    pub cwd: Option<String>,
    pub timeout: Option<Duration>,
    pub env: Variables,
    /// Asked anew for each command, so that a rotated secret is fresh at once.
    pub forwarded: Arc<dyn Fn() -> Lookup + Send + Sync>,
    /// Gives those of these variables that have a value, from where forwarded ones come.
    pub look_up: Arc<dyn Fn(BTreeSet<EnvName>) -> Lookup + Send + Sync>,
    /// What it says of the task's rules for the network.
    pub asked: RequestedRules,
    /// The settings file that it reads, or would if that existed.
    pub settings_file: Option<PathBuf>,
    pub rules_in: ReadRules,
    pub caller: Arc<Caller>,
    /// Where to remember what is in images.
    pub cache_dir: Option<PathBuf>,
    pub guarded: ProtectedPaths,
    /// The ways that were followed to give the settings' paths their one spelling.
    pub followed: Vec<PathTrace>,
    pub progress: OnProgress,
    /// How the front end spells the hints in notices.
    pub wording: Wording,
    /// What reading the settings gave.
    pub notices: Vec<Notice>,
    /// The same, but worth saying only when a sandbox is created.
    pub creation_notices: Vec<Notice>,
}

impl Call {
    /// Puts notices into the front end's wording, as they are handed to the caller.
    pub fn word(&self, notices: impl IntoIterator<Item = Notice>) -> Vec<Notice> {
        notices.into_iter().map(|notice| notice.worded(self.wording)).collect()
    }
}

impl Default for Call {
    /// For work that runs no command and creates nothing.
    fn default() -> Self {
        Self {
            private: false,
            recreate: false,
            from: None,
            pull: Pull::Never,
            cwd: None,
            cache_dir: None,
            timeout: None,
            env: Variables::new(),
            forwarded: Arc::new(|| Box::pin(async { Ok(Variables::new()) })),
            look_up: Arc::new(|_| Box::pin(async { Ok(Variables::new()) })),
            asked: RequestedRules::default(),
            settings_file: None,
            rules_in: Arc::new(|_| Ok(None)),
            caller: Arc::default(),
            guarded: ProtectedPaths::default(),
            followed: Vec::new(),
            progress: Arc::new(|_| {}),
            wording: hint::for_library,
            notices: Vec::new(),
            creation_notices: Vec::new(),
        }
    }
}

/// What a relay's or a gate's link leads to. It comes from the engine, never from the guest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Destination {
    pub id: String,
    pub record: Record,
}

#[async_trait]
pub trait Relay: Send + Sync {
    /// A stream to the task's relay, if one runs.
    async fn connect(&self) -> Option<(Destination, Stream)>;

    /// Says that a relay to `destination` would help the next process.
    fn offer(&self, destination: Destination);
}

/// Reaches a sandbox's gate, and starts one.
#[async_trait]
pub trait Gates: Send + Sync {
    /// `None` if no gate runs.
    async fn order(
        &self,
        context: &Context,
        destination: &Destination,
        config: &GateConfig,
    ) -> Result<Option<GateReport>>;

    async fn start(
        &self,
        context: &Context,
        destination: &Destination,
        config: &GateConfig,
    ) -> Result<GateReport>;
}

#[derive(Clone)]
pub struct Context {
    /// With the local owner.
    pub identity: Identity,
    pub choices: Choices,
    pub call: Call,
    pub host: Arc<dyn Host>,
    pub engines: Arc<dyn Engines>,
    pub snapshots: Arc<dyn SnapshotStores<dyn Guest>>,
    pub copies: Arc<dyn WorkingCopies<dyn Guest>>,
    pub relay: Option<Arc<dyn Relay>>,
    /// With none, rules are kept and nothing is reached.
    pub gates: Option<Arc<dyn Gates>>,
}

impl Context {
    pub fn drift_check(&self, may_replace: bool) -> DriftCheck<'_> {
        DriftCheck {
            choices: &self.choices,
            here: self.call.caller.here.as_deref(),
            env_files: &self.call.guarded.env_files,
            may_replace,
        }
    }

    /// The same caller's, for a private sandbox that does a chore with these settings alone.
    pub fn for_helper(&self, choices: Choices) -> Self {
        let call = Call {
            private: true,
            pull: self.call.pull,
            timeout: self.call.timeout,
            cwd: Some("/".into()),
            cache_dir: self.call.cache_dir.clone(),
            caller: self.call.caller.clone(),
            progress: self.call.progress.clone(),
            ..Call::default()
        };
        Self { choices, call, relay: None, ..self.clone() }
    }

    /// The same caller's, but it takes the task with whatever settings `made_with` are.
    pub(crate) fn taking(&self, made_with: &Choices) -> Self {
        let mut call = Call { recreate: false, ..self.call.clone() };
        // It runs no command, so an env file that the sandbox can read is no reason to refuse it.
        call.guarded.env_files.clear();
        Self { choices: made_with.clone(), call, ..self.clone() }
    }

    /// The same caller's, for the task that `metadata` is of, as that is.
    pub(crate) fn for_task_of(&self, metadata: &CreationMetadata) -> Self {
        let mut choices = metadata.choices.clone();
        choices.given.runtime = Some(metadata.runtime);
        choices.given.history = self.choices.given.history.or(choices.given.history);
        let call = Call {
            private: false,
            recreate: false,
            asked: RequestedRules::default(),
            ..self.call.clone()
        };
        Self { identity: self.identity_of(metadata), choices, call, relay: None, ..self.clone() }
    }

    /// The runtimes to try for a new sandbox on this machine, in order.
    pub fn candidates(&self, given: &Given, previous: Option<&CreationMetadata>) -> Vec<Runtime> {
        let known = self.engines.runtimes();
        let choices = Choices { given: given.clone(), ..self.choices.clone() };
        match selection::without_an_engine(choices, &known) {
            Some(runtime)
                if previous.is_none_or(|old| old.runtime == runtime)
                    && !self.engines.has_engine(given) =>
            {
                vec![runtime]
            }
            _ => selection::candidates(given, previous, &known),
        }
    }

    /// `None` for a runtime that this build lacks.
    pub fn traits_of(&self, runtime: Runtime) -> Option<RuntimeTraits> {
        self.engines.runtimes().into_iter().find(|traits| traits.runtime == runtime)
    }

    pub(crate) fn identity_on(&self, engine: &dyn Engine) -> Identity {
        Identity {
            owner: engine.place().owner.unwrap_or_else(|| self.identity.owner.clone()),
            ..self.identity.clone()
        }
    }

    /// This owner's identity for the task that `metadata` is of.
    pub(crate) fn identity_of(&self, metadata: &CreationMetadata) -> Identity {
        Identity {
            profile: metadata.profile.clone(),
            task: metadata.task.clone(),
            ..self.identity.clone()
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
