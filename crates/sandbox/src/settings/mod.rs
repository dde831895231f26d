//! Settings from code, variables and files. `load` reads them, and `resolve` wires the result to this machine.

pub(crate) mod agents;
mod compose;
mod env_file;
mod hermes;
mod layers;
mod load;
mod paths;
mod pipes;
pub(crate) mod resolve;
mod samples;
mod secrets;
mod setters;
mod text_file;
pub(crate) mod toml_file;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use runtime_own::{Provider, Registered};
use sandbox_core::Task;
use sandbox_core::{Context, Sandbox};
use sandbox_domain::diagnostics::hint::Wording;
use sandbox_domain::mounts::host_paths::PathTrace;
use sandbox_domain::ports::OnProgress;
use sandbox_domain::settings::{Runtime, Value};
use sandbox_domain::state::identity::Name;
use sandbox_domain::{Error, Progress, Result};

use crate::Manager;
use crate::background::reaper::reap_if_due;
use crate::background::watchdog;
use crate::host::{PipeWait, path_error, read_traced, trace_path};

/// Which task, and how its sandbox should be.
///
/// Each setting of the reference has a method of its name, such as [`memory`](Self::memory). What is
/// set here beats variables and the file. What is not given is inherited from the task's sandbox.
///
/// ```
/// # use std::time::Duration;
/// let settings = sandbox::Settings::new().memory("1g").pids(256).persistent(false);
/// let settings = settings.volumes(["./data:/data:ro"]).timeout(Duration::from_secs(30));
/// ```
///
/// Nothing is read or checked until the settings are used.
#[derive(Clone, Default)]
#[must_use]
pub struct Settings {
    reads_environment: bool,
    file: Option<PathBuf>,
    task: Option<String>,
    profile: Option<String>,
    /// What the program set, in order.
    given: Vec<(String, Value)>,
    /// A front end's own defaults, which the file beats.
    defaults: Vec<(String, Value)>,
    env: Vec<(String, String)>,
    /// Whether the sandbox is a harness's sample, which gets nothing of the host's from the user's own settings.
    is_sample: bool,
    /// What was wrong with a setter's argument. It is reported when the settings are used.
    error: Option<Error>,
    recreate: bool,
    /// Whether, with no task named, it means the one that is bound to the current directory.
    follows_bindings: bool,
    pub(crate) for_agent: Option<agents::ForAgent>,
    /// The snapshot that a private sandbox starts from.
    from: Option<Name>,
    progress: Option<OnProgress>,
    wording: Option<Wording>,
    /// The program that runs background jobs.
    helper: Option<PathBuf>,
    /// A program and its arguments that run a gate, where that is not `helper`.
    gate_command: Option<(PathBuf, Vec<OsString>)>,
    /// The paths of files that were read for this call, to be checked once the state directory is known.
    files_read: Vec<PathTrace>,
    pub(crate) own: Option<Arc<dyn Registered>>,
    /// Puts other ports in the place of this machine and its engines.
    substitute: Option<Arc<dyn Fn(Context) -> Context + Send + Sync>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SandboxKind {
    LongLived,
    Private,
}

impl Settings {
    /// The defaults. No settings file or `SANDBOX_*` variable is read.
    pub fn new() -> Self {
        Self::default()
    }

    /// What the CLI starts from: the `SANDBOX_*` variables over the user's settings file.
    pub fn from_environment() -> Self {
        Self { reads_environment: true, ..Self::default() }
    }

    /// Reads this settings file: TOML, or Hermes Agent's `config.yaml` if it ends in `.yaml` or `.yml`.
    pub fn config(self, file: impl Into<PathBuf>) -> Self {
        Self { file: Some(file.into()), ..self }
    }

    /// The task, which has one long-lived sandbox. The default is `default`.
    pub fn task(self, name: impl Into<String>) -> Self {
        Self { task: Some(name.into()), ..self }
    }

    /// The profile, which keeps one set of tasks apart from another. The default is `default`.
    pub fn profile(self, name: impl Into<String>) -> Self {
        Self { profile: Some(name.into()), ..self }
    }

    /// Where the sandbox runs.
    pub fn runtime(self, runtime: Runtime) -> Self {
        self.set("runtime", runtime.to_string())
    }

    /// Runs the sandbox on a runtime of your own: see [`runtime`](crate::runtime).
    pub fn own_runtime(self, provider: impl Provider) -> Self {
        Self { own: Some(Arc::new(provider)), ..self }.runtime(Runtime::Own)
    }

    /// The image that is the sandbox's root.
    pub fn image(self, name: impl Into<String>) -> Self {
        self.set("image", name)
    }

    /// Adds a fixed variable to the `env` setting. For a secret, name it in `forward_env` instead.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Sets a setting whose key is known only at run time, written as its flag's value would be: `set("memory", "1g")`.
    pub fn set(self, key: &str, value: impl Into<String>) -> Self {
        self.with(key, Value::Loose(value.into()))
    }

    /// Sets a setting that is a list: `set_list("volumes", ["./data:/data:ro"])`.
    pub fn set_list(self, key: &str, entries: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let entries = entries.into_iter().map(|entry| Value::Loose(entry.into()));
        self.with(key, Value::List(entries.collect()))
    }

    /// On drift, replaces the sandbox and keeps its durable directories, where opening would fail.
    pub fn recreate(self, recreate: bool) -> Self {
        Self { recreate, ..self }
    }

    /// Runs the task's gate in this `sandbox` program, so that jobs keep their network when this
    /// process has ended. Otherwise the gate is part of this process, and ends with it,
    /// as it always is with [`own_runtime`](Self::own_runtime).
    pub fn gate_helper(self, program: impl Into<PathBuf>) -> Self {
        with_gate_command(self, program.into(), Vec::new())
    }

    /// Calls `report` as pulls and long copies go on.
    pub fn on_progress(self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(report)), ..self }
    }

    /// Uses `fake` in place of every runtime and of the state directory. No host path exists for it.
    #[cfg(feature = "fake")]
    pub fn fake(self, fake: &runtime_fake::Fake) -> Self {
        let fake = Arc::new(fake.clone());
        let substitute = move |context| Context {
            host: fake.clone(),
            engines: fake.clone(),
            snapshots: fake.clone(),
            copies: fake.clone(),
            repositories: fake.clone(),
            ..context
        };
        Self { substitute: Some(Arc::new(substitute)), ..self }
    }

    /// Attaches to the task's long-lived sandbox, creating or waking it if need be.
    ///
    /// If these settings give `copy_cwd`, a copy that exists is [synced](crate::Changes::sync).
    pub async fn open(&self) -> Result<Sandbox> {
        self.open_with(SandboxKind::LongLived, Task::open).await
    }

    /// As [`open`](Self::open), but a task that has had no sandbox is [`NotFound`](crate::ErrorKind::NotFound).
    pub async fn open_existing(&self) -> Result<Sandbox> {
        self.open_with(SandboxKind::LongLived, Task::open_existing).await
    }

    /// As [`open_existing`](Self::open_existing). If the task's sandbox was removed, a private one reaches the copy that it left.
    pub async fn open_for_changes(&self) -> Result<Sandbox> {
        self.open_with(SandboxKind::LongLived, Task::open_for_changes).await
    }

    /// Creates a private sandbox, which is gone once it is closed or dropped or this process ends.
    pub async fn open_private(&self) -> Result<Sandbox> {
        self.open_with(SandboxKind::Private, Task::open).await
    }

    /// As [`open_private`](Self::open_private), but it starts from a snapshot of the task, and has the task's settings under these.
    pub async fn open_private_from(&self, snapshot: &str) -> Result<Sandbox> {
        let from =
            Some(snapshot.parse().map_err(|error: Error| error.within("the snapshot's name"))?);
        Self { from, ..self.clone() }.open_private().await
    }

    /// Reads and checks the settings, for all that is done to sandboxes from outside.
    pub fn manager(&self) -> Result<Manager> {
        Ok(self.resolve(SandboxKind::LongLived)?.manager)
    }

    fn with(mut self, key: &str, value: Value) -> Self {
        self.given.push((key.into(), value));
        self
    }

    async fn open_with<F: Future<Output = Result<Sandbox>>>(
        &self,
        kind: SandboxKind,
        open: fn(Task) -> F,
    ) -> Result<Sandbox> {
        self.open_resolved(self.resolve_without_blocking(kind).await?, open).await
    }

    pub(crate) async fn resolve_without_blocking(
        &self,
        kind: SandboxKind,
    ) -> Result<resolve::Resolved> {
        let settings = self.clone();
        pipes::without_blocking(move || settings.resolve(kind)).await
    }

    pub(crate) async fn open_resolved<F: Future<Output = Result<Sandbox>>>(
        &self,
        resolved: resolve::Resolved,
        open: fn(Task) -> F,
    ) -> Result<Sandbox> {
        let sandbox = open(resolved.manager.task.clone()).await?;
        let has_services = sandbox.has_private_services().await;
        if let Some(helper) = &resolved.outliving_helper
            && (has_services || sandbox.has_private_git().await)
        {
            watchdog::start(&resolved.manager.task, &resolved.host, helper, has_services);
        }
        if resolved.reaper && self.substitute.is_none() {
            reap_if_due(&resolved.manager, &resolved.host, resolved.helper.as_ref());
        }
        Ok(sandbox)
    }
}

/// Names the program that runs background jobs for a one-shot caller.
pub fn with_helper(settings: Settings, program: PathBuf) -> Settings {
    Settings { helper: Some(program), ..settings }
}

/// Makes a call that names no task mean the one that an agent's start has bound to the current directory.
pub fn with_bindings(settings: Settings) -> Settings {
    Settings { follows_bindings: true, ..settings }
}

/// As [`Settings::gate_helper`], for a program that needs arguments to act as `sandbox` does.
pub fn with_gate_command(
    settings: Settings,
    program: PathBuf,
    arguments: Vec<OsString>,
) -> Settings {
    Settings { gate_command: Some((program, arguments)), ..settings }
}

/// Makes these the settings of a harness's sample. What is set here, and a file that is named here, are its task's.
pub fn for_sample(settings: Settings) -> Settings {
    Settings { is_sample: true, ..settings }
}

/// Has the hints in notices spelled in a front end's own terms.
pub fn with_wording(settings: Settings, wording: Wording) -> Settings {
    Settings { wording: Some(wording), ..settings }
}

/// Sets a setting to a value that has a type of its own.
pub fn with_value(settings: Settings, key: &str, value: serde_json::Value) -> Settings {
    settings.with(key, value.into())
}

/// As [`with_value`], but every other source of settings beats it.
pub fn with_default(mut settings: Settings, key: &str, value: serde_json::Value) -> Settings {
    settings.defaults.push((key.into(), value.into()));
    settings
}

/// Reads up to `max_size` bytes of a host's script. `settings` then open no sandbox if one could have made a link in its path.
pub fn read_script(settings: &mut Settings, path: &Path, max_size: u64) -> Result<Vec<u8>> {
    let unreadable =
        |error| path_error("cannot read the script", path, error, "give a path on the host");
    let trace = trace_path(&std::path::absolute(path).map_err(unreadable)?)?;
    let script = read_traced(&trace.real, max_size, PipeWait::Unlimited).map_err(unreadable)?;
    settings.files_read.push(trace);
    Ok(script)
}

impl std::fmt::Debug for Settings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Settings")
            .field("task", &self.task)
            .field("profile", &self.profile)
            .field("file", &self.file)
            .finish_non_exhaustive()
    }
}
