//! What all of a server's requests share.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sandbox_core::{Context, Sandbox, Task};
use sandbox_domain::network::gate_config::ProxySettings;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::ports::Collections;
use sandbox_domain::serve::ceiling::Ceiling;
use sandbox_domain::serve::egress::Egress;
use sandbox_domain::serve::launch::{Launch, Size};
use sandbox_domain::settings::units::MIB;
use sandbox_domain::settings::{Choices, Network};
use sandbox_domain::state::identity::{Label, Name, digest};
use sandbox_domain::{Error, Result};
use tokio::sync::Semaphore;

use super::store::Store;
use crate::Settings;
use crate::host::path_error;
use crate::settings::{SandboxKind, for_sample};

/// The profile of served sandboxes, unless the server names another.
const PROFILE: &str = "serve";
/// How many sandboxes are started at once. More would only slow each other down.
const MAX_STARTS: usize = 16;
/// The server's settings that a sandbox which exists is opened with. They say where it is, and none is drift.
const FOR_EXISTING: [&str; 5] =
    ["history", "image_dir", "kube_context", "kube_enforces_network_policy", "kube_namespace"];
const MAX_BUILDS: usize = 4;
const MAX_FILE: u64 = 1 << 20;

/// What a server's operator has chosen, beside the settings.
pub struct BackendOptions {
    /// The most sandboxes of all clients together, paused ones too.
    pub max_sandboxes: usize,
    /// Patterns of the images that clients may name.
    pub images: Vec<String>,
}

/// The sandboxes and templates of a server's clients. Each `owner` sees only its own.
pub struct Backend {
    /// The server's own settings and ports, from which each sandbox's are made.
    base: Context,
    pub(super) ceiling: Ceiling,
    pub(super) store: Store,
    pub(super) max_sandboxes: usize,
    slots: Mutex<HashMap<String, Slot>>,
    /// The sandboxes that have been admitted, and may have no lease yet.
    pub(super) admitted: tokio::sync::Mutex<BTreeSet<String>>,
    pub(super) starts: Semaphore,
    pub(super) builds: Semaphore,
}

/// This server's connection to one sandbox, if it has one. Whoever changes that sandbox holds the lock.
pub(super) type Slot = Arc<tokio::sync::Mutex<Option<Handle>>>;

#[derive(Clone)]
pub(super) struct Handle {
    pub sandbox: Sandbox,
    /// Whether it can have more users than one.
    pub has_users: bool,
    /// The wishes that its rules followed when it was opened.
    pub egress: Egress,
}

impl Backend {
    /// Reads the settings, and chooses the runtime. As a harness's samples, the sandboxes get nothing of the host's from the user's file and variables.
    pub async fn open(settings: &Settings, options: BackendOptions) -> Result<Arc<Self>> {
        let settings = for_sample(settings.clone().task(PROFILE).set("relay", "false"));
        let resolved = settings.resolve_without_blocking(SandboxKind::LongLived).await?;
        let mut base = resolved.manager.task.context().clone();
        if base.choices.given.compose.is_some() {
            return Err(Error::unsupported(
                "a served sandbox cannot have services",
                "leave out {set compose}",
            ));
        }
        if base.identity.profile == Name::default() {
            base.identity.profile = PROFILE.parse()?;
        }
        (base.call.private, base.call.recreate, base.call.sample_build_rules) =
            (false, false, None);
        let engine = Task::new(base.clone()).engine_for_new().await?;
        base.choices.given.runtime = Some(engine.traits().runtime);
        let proxy = ProxySettings::of(&base.call.caller);
        let ceiling = Ceiling {
            choices: base.choices.clone(),
            rules: std::mem::take(&mut base.call.rules),
            images: options.images,
            has_proxy: !proxy.https_proxy.is_empty() || !proxy.http_proxy.is_empty(),
        };
        let label = base.identity.namespace.label(Label::Agent);
        let scope = digest(&[base.identity.profile.as_str().as_bytes(), label.as_bytes()]);
        Ok(Arc::new(Self {
            store: Store { engine, host: resolved.host, scope, reading_all: Default::default() },
            base,
            ceiling,
            max_sandboxes: options.max_sandboxes,
            slots: Mutex::default(),
            admitted: Default::default(),
            starts: Semaphore::new(MAX_STARTS),
            builds: Semaphore::new(MAX_BUILDS),
        }))
    }

    /// The time, in milliseconds since 1970.
    pub fn now(&self) -> u64 {
        self.base.host.now()
    }

    /// This many random hex digits.
    pub fn random_hex(&self, digits: usize) -> String {
        let mut hex: String = (0..digits.div_ceil(12)).map(|_| self.base.host.token()).collect();
        hex.truncate(digits);
        hex
    }

    /// The key that is kept in the state directory. It is `new` if there was none.
    pub async fn own_key(&self, new: &str) -> Result<String> {
        let host = &self.store.host;
        host.swap("keys", "default", None, Some(&serde_json::to_vec(new).unwrap_or_default()))
            .await?;
        let stored = host.read("keys", "default").await?.unwrap_or_default();
        let damaged = |_| {
            Error::invalid(
                "the server's own key is damaged",
                "delete serve-1/keys in the state directory",
            )
        };
        serde_json::from_slice(&stored).map_err(damaged)
    }

    /// Reads a file of keys. It refuses one that sandboxes would be given.
    pub fn read_secret(&self, path: &Path) -> Result<Vec<u8>> {
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let settings = self.ceiling.settings();
        let read_only = settings.credential_files.iter().chain(&settings.readonly_dirs);
        let mut shared: Vec<PathBuf> = read_only.map(|mount| mount.source.clone()).collect();
        shared.extend(
            settings
                .volumes
                .iter()
                .filter_map(|volume| volume.source.host_path())
                .map(PathBuf::from),
        );
        shared.extend(
            [&settings.mount_cwd, &settings.copy_cwd]
                .into_iter()
                .filter_map(|it| it.dir())
                .map(PathBuf::from),
        );
        if let Some(dir) =
            shared.iter().find(|dir| dir.canonicalize().is_ok_and(|dir| real.starts_with(dir)))
        {
            let message = format!(
                "{} is in {}, which every sandbox could read",
                path.display(),
                dir.display()
            );
            return Err(Error::invalid(message, "keep it elsewhere"));
        }
        self.read_file(path)
    }

    /// Reads a small file that the operator has named.
    pub fn read_file(&self, path: &Path) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(MAX_FILE).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(|error| {
            path_error("cannot read", path, error, "give a file that you can read")
        })
    }

    /// Whether no sandbox can reach any host.
    pub fn is_offline(&self) -> bool {
        self.ceiling.settings().network == Network::Off
            && !self.ceiling.rules.over(&Policy::default()).allows_anything()
    }

    /// The CPUs and the MiB of memory that a sandbox of this size may use. No limit on memory is 0.
    pub fn limits(&self, size: Size) -> (u32, u32) {
        let settings = self.ceiling.settings();
        let of_machine =
            || std::thread::available_parallelism().map_or(1, |count| count.get() as u32);
        let cpus = Some(settings.cpus.0.div_ceil(1000)).filter(|cpus| *cpus > 0);
        let memory = u32::try_from(settings.memory.0 / MIB).unwrap_or(u32::MAX);
        (size.cpus.or(cpus).unwrap_or_else(of_machine), size.memory_mib.unwrap_or(memory))
    }

    /// What the template `base` starts from.
    pub(super) fn base_launch(&self) -> Launch {
        Launch { workdir: self.base.call.cwd.clone(), ..Launch::default() }
    }

    /// The context in which `task` is created.
    pub(super) fn context_for_new(
        &self,
        task: &str,
        launch: &Launch,
        egress: &Egress,
    ) -> Result<Context> {
        let mut context = self.base.on_task(&task.parse()?);
        context.choices = self.ceiling.choices_for(launch, egress)?;
        context.call.rules = self.ceiling.rules_for(egress)?;
        Ok(context)
    }

    /// A task that exists, with the settings and rules that it has, whatever the server's are now.
    pub(super) fn existing(&self, task: &str) -> Result<Task> {
        let mut context = self.base.on_task(&task.parse()?);
        context.choices =
            Choices::from(self.base.choices.given.only(|it| FOR_EXISTING.contains(&it.key)));
        context.call.rules = RequestedRules::default();
        if self.store.is_shared() {
            context.choices.given.runtime = self.base.choices.given.runtime;
        }
        Ok(Task::new(context))
    }

    /// Whether its runtime has snapshots.
    pub(super) fn has_snapshots(&self) -> bool {
        self.store.engine.roots().is_some()
    }

    pub(super) fn slot(&self, id: &str) -> Slot {
        self.slots().entry(id.into()).or_default().clone()
    }

    pub(super) fn slots(&self) -> MutexGuard<'_, HashMap<String, Slot>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
