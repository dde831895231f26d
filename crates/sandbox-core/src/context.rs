//! What one caller wants of one task, and the ports to act through. Every use case takes it.

use std::path::PathBuf;
use std::sync::Arc;

use sandbox_domain::lifecycle::drift::DriftCheck;
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::ports::{Engine, Engines, Host, Repositories, SnapshotStores, WorkingCopies};
use sandbox_domain::runtime::capabilities::RuntimeTraits;
use sandbox_domain::runtime::selection;
use sandbox_domain::settings::{Choices, Given, Runtime};
use sandbox_domain::state::identity::{Identity, Name};
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Error, ErrorKind};
use sandbox_protocol::blocking::BlockingGuest;

use crate::call::Call;
use crate::ports::{Gates, Relay};

/// A task, the caller's settings for it, and the ports.
#[derive(Clone)]
pub struct Context {
    /// The task and its profile, with this host's user as the owner.
    pub identity: Identity,
    pub choices: Choices,
    pub call: Call,
    pub host: Arc<dyn Host>,
    pub engines: Arc<dyn Engines>,
    pub snapshots: Arc<dyn SnapshotStores<dyn BlockingGuest>>,
    pub copies: Arc<dyn WorkingCopies<dyn BlockingGuest>>,
    pub repositories: Arc<dyn Repositories<dyn BlockingGuest>>,
    pub relay: Option<Arc<dyn Relay>>,
    /// With `None`, rules are stored but no gate is started, so no host can be reached.
    pub gates: Option<Arc<dyn Gates<Context>>>,
}

impl Context {
    pub fn drift_check(&self, may_replace: bool) -> DriftCheck<'_> {
        DriftCheck {
            choices: &self.choices,
            here: self.call.caller.here.as_deref(),
            env_files: &self.call.protected.env_files,
            may_replace,
        }
    }

    /// This caller's context for a private helper sandbox, which has only these settings.
    pub fn for_helper(&self, choices: Choices) -> Self {
        let call = Call {
            private: true,
            is_helper: true,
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

    /// This caller's context with `made_with` as its settings, so that a sandbox created with those has no drift.
    pub(crate) fn with_choices(&self, made_with: &Choices) -> Self {
        let mut call = Call { recreate: false, to_remember: None, ..self.call.clone() };
        // It runs no command, so an env file that the sandbox can read is no reason to refuse it.
        call.protected.env_files.clear();
        Self { choices: made_with.clone(), call, ..self.clone() }
    }

    /// This caller's context for the task that `metadata` describes, with that task's own settings.
    pub(crate) fn for_task_of(&self, metadata: &CreationMetadata) -> Self {
        let mut choices = metadata.choices.clone();
        choices.given.runtime = Some(metadata.runtime);
        choices.given.history = self.choices.given.history.or(choices.given.history);
        let call = Call {
            private: false,
            recreate: false,
            service: None,
            to_remember: None,
            rules: RequestedRules::default(),
            ..self.call.clone()
        };
        Self { identity: self.identity_of(metadata), choices, call, relay: None, ..self.clone() }
    }

    /// This caller's context, with the same settings, for another task of its profile.
    pub fn on_task(&self, task: &Name) -> Self {
        Self {
            identity: Identity { task: task.clone(), ..self.identity.clone() },
            relay: None,
            ..self.clone()
        }
    }

    /// The runtimes to try for a new sandbox on this machine, in order.
    pub fn candidates(&self, given: &Given, previous: Option<&CreationMetadata>) -> Vec<Runtime> {
        let runtimes = self.engines.runtimes();
        let choices = Choices { given: given.clone(), ..self.choices.clone() };
        match selection::without_an_engine(choices, &runtimes) {
            Some(runtime)
                if previous.is_none_or(|old| old.runtime == runtime)
                    && !self.engines.has_engine(given) =>
            {
                vec![runtime]
            }
            _ => selection::candidates(given, previous, &runtimes),
        }
    }

    /// The traits of `runtime`. `None` if this build lacks it.
    pub fn traits_of(&self, runtime: Runtime) -> Option<RuntimeTraits> {
        self.engines.runtimes().into_iter().find(|traits| traits.runtime == runtime)
    }

    /// Whether `runtime` is known, and its traits pass `test`.
    pub(crate) fn runtime_is(
        &self,
        runtime: Option<Runtime>,
        test: fn(RuntimeTraits) -> bool,
    ) -> bool {
        runtime.and_then(|runtime| self.traits_of(runtime)).is_some_and(test)
    }

    /// The task's directory in the state directory.
    pub(crate) fn task_dir(&self) -> PathBuf {
        task_dir(self.host.state_dir(), &self.identity.name())
    }

    /// The task's identity on `engine`, which may name the owner differently.
    pub(crate) fn identity_on(&self, engine: &dyn Engine) -> Identity {
        Identity {
            owner: engine.address().owner.unwrap_or_else(|| self.identity.owner.clone()),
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
        self.not_found_with("{list} lists those there are, and {open} creates one")
    }

    /// As `not_found`, with another hint.
    pub(crate) fn not_found_with(&self, hint: &str) -> Error {
        let (task, profile) = (self.identity.task.as_str(), &self.identity.profile);
        let mut message = format!("task {task:?} ");
        if *profile != Name::default() {
            message += &format!("of profile {:?} ", profile.as_str());
        }
        Error::new(ErrorKind::NotFound, message + "has no sandbox", hint)
    }
}
