//! What the use cases need of the world, and the facts that it gives them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use futures_io::{AsyncRead, AsyncWrite};
use serde::{Deserialize, Serialize};

use crate::identity::Labels;
use crate::plan::Plan;
use crate::settings::{Given, Network, Pull, Runtime};
use crate::units::Cpus;
use crate::{Progress, Result};

pub trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub type Stream = Pin<Box<dyn Duplex>>;
pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// Makes boxes and opens streams to them. It decides nothing.
///
/// An id names one incarnation: a call with the id of a sandbox that has been replaced must not
/// touch the replacement. The caller puts a deadline on every call but `image` and `start`, which
/// may take as long as they make progress.
#[async_trait]
pub trait Engine: Send + Sync {
    fn place(&self) -> Place;

    async fn probe(&self) -> Result<Capabilities>;

    /// Describes an image, after pulling it if `pull` is `Always`. `None` where images cannot be inspected.
    async fn image(
        &self,
        name: &str,
        pull: Pull,
        progress: OnProgress,
    ) -> Result<Option<ImageFacts>>;

    /// Atomic on the plan's name.
    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created>;

    /// All that has these labels. An answer that cannot be read is an error, never an empty list.
    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>>;

    /// One sandbox with all its times. `None` if it is gone.
    async fn inspect(&self, id: &str) -> Result<Option<Instance>>;

    /// Starts or resumes it, unless it runs. `guest` is for runtimes whose sandboxes lose it at a stop.
    async fn start(&self, instance: &Instance, guest: &[u8]) -> Result<Started>;

    async fn connect(&self, id: &str) -> Result<Stream>;

    /// Why a sandbox may not have answered. It may be slow, and it never fails.
    async fn diagnose(&self, id: &str) -> Diagnosis;

    /// Idempotent. Processes get 10 s at most.
    async fn stop(&self, id: &str) -> Result<()>;

    /// Idempotent, and takes anonymous volumes along. Without `force`, one that runs is left, and the answer is false.
    async fn remove(&self, id: &str, force: bool) -> Result<bool>;

    /// Deletes the durable volumes of the task whose long-lived sandbox has this name.
    async fn purge(&self, task: &str) -> Result<()>;

    /// The volumes with these labels that no sandbox uses.
    async fn strays(&self, _labels: &Labels) -> Result<Vec<Stray>> {
        Ok(Vec::new())
    }

    /// False if it is gone already, or has come into use.
    async fn remove_stray(&self, _name: &str) -> Result<bool> {
        Ok(false)
    }

    /// Where records belong if not on the host: other machines reach this engine's sandboxes too.
    fn records(&self) -> Option<&dyn Records> {
        None
    }
}

/// Finds engines.
#[async_trait]
pub trait Engines: Send + Sync {
    /// An engine that answers. `endpoint` is where the task's sandbox was last seen.
    async fn reach(
        &self,
        runtime: Runtime,
        settings: &Given,
        endpoint: Option<&str>,
    ) -> Result<Arc<dyn Engine>>;

    /// The runtimes in which a sandbox of this user's could be, with no record to say so.
    fn present(&self, settings: &Given) -> Vec<Runtime>;
}

/// Small documents by name, each replaced in one step.
#[async_trait]
pub trait Records: Send + Sync {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>>;
    async fn save(&self, name: &str, record: &[u8]) -> Result<()>;
    async fn delete(&self, name: &str) -> Result<()>;
}

/// Released when dropped, and when its process dies.
pub type Lock = Box<dyn Send + Sync>;

/// The machine that the caller is on.
#[async_trait]
pub trait Host: Records {
    /// Milliseconds since 1970.
    fn now(&self) -> u64;
    /// Twelve random hex digits.
    fn token(&self) -> String;
    fn facts(&self, paths: &[PathBuf]) -> HostFacts;
    fn guest(&self, path: Option<&Path>) -> Result<Cow<'static, [u8]>>;
    fn try_lock(&self, name: &str) -> Result<Option<Lock>>;
    fn all_records(&self) -> Vec<Vec<u8>>;
    fn make_durable_folder(&self, path: &Path) -> Result<()>;
    /// False if files remain that the caller may not delete.
    async fn delete_folder(&self, path: &Path) -> Result<bool>;
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub runtime: Runtime,
    /// Enough for the adapter to find this engine again.
    pub endpoint: String,
    /// The owner of sandboxes here, if it is not the local user.
    pub owner: Option<String>,
    /// Whether installed packages and shell state outlast a stop.
    pub keeps_root: bool,
}

/// What a runtime can do on this machine.
#[derive(Debug, Clone, PartialEq)]
pub struct Capabilities {
    pub runtime: Runtime,
    /// Such as `Docker 28.2`.
    pub description: String,
    pub images: bool,
    pub host_paths: bool,
    pub networks: Vec<Network>,
    pub cpu_limit: bool,
    pub most_cpus: Option<Cpus>,
    pub memory_limit: bool,
    pub pid_limit: bool,
    pub disk_limit: bool,
    /// Whether `noexec` and `nosuid` hold on scratch folders.
    pub mount_options: bool,
    /// Whether the sandbox lives on when one process is killed for memory.
    pub survives_oom: bool,
    /// Whether a command can run as another user than the default.
    pub users: bool,
    /// A rootless engine, where the sandbox's root already is the caller.
    pub root_is_caller: bool,
}

impl Capabilities {
    /// What is usual for `runtime`, where there is no engine to ask.
    pub fn typical(runtime: Runtime) -> Self {
        let kube = runtime == Runtime::Kube;
        Self {
            runtime,
            description: runtime.to_string(),
            images: runtime != Runtime::Native,
            host_paths: !kube,
            networks: match runtime {
                Runtime::Native => vec![Network::Off, Network::Host],
                Runtime::Kube => vec![Network::On],
                _ => vec![Network::On, Network::Off, Network::Host],
            },
            cpu_limit: true,
            most_cpus: None,
            memory_limit: true,
            pid_limit: !kube,
            disk_limit: kube,
            mount_options: !kube,
            survives_oom: !kube,
            users: true,
            root_is_caller: false,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ImageFacts {
    pub entrypoint: Vec<String>,
    /// `None` is root.
    pub user: Option<String>,
    pub env: Vec<(String, String)>,
    /// The paths that it declares as `VOLUME`.
    pub volumes: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct HostFacts {
    /// The caller's uid and gid, on a platform that has them.
    pub user: Option<(u32, u32)>,
    pub state_dir: PathBuf,
    /// A path that does not exist has no entry.
    pub paths: BTreeMap<PathBuf, PathFact>,
}

#[derive(Debug, Clone)]
pub struct PathFact {
    pub kind: PathKind,
    pub is_link: bool,
    /// With every link resolved.
    pub real: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PathKind {
    File,
    Folder,
    Other,
    /// A link to nothing.
    Dangling,
}

/// What goes into the guest's folder.
pub struct GuestFiles {
    pub program: Cow<'static, [u8]>,
    pub boot: String,
}

/// The state of a sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It takes commands.
    Running,
    /// It is on its way to running.
    Starting,
    /// Its processes are frozen. The next command resumes them.
    Paused,
    /// It has no processes. The next command starts it.
    Stopped,
    /// It has never run.
    Created,
    /// It is being removed.
    Removing,
    /// The engine gave a state that this release does not know.
    Unknown,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub id: String,
    pub name: String,
    pub labels: Labels,
    pub state: State,
    /// Milliseconds since 1970, where known.
    pub created: Option<u64>,
    pub finished: Option<u64>,
    /// Why it stopped, where known.
    pub cause: Option<String>,
}

/// A volume that was made for an image's `VOLUME`, and stayed when its sandbox went.
#[derive(Debug, Clone, PartialEq)]
pub struct Stray {
    pub name: String,
    pub labels: Labels,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Created {
    New(String),
    AlreadyExists,
    /// Only trying could show that the disk limit is not to be had. Nothing was made.
    NoDiskLimit,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Started {
    /// With its id, which is new on a runtime that starts a sandbox by replacing it.
    Running(String),
    Gone,
    /// The sandbox's own fault, not the engine's.
    Broken(String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Diagnosis {
    pub pids: Option<u64>,
    /// The end of what its first process wrote.
    pub log: String,
}
