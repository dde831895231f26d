//! What a runtime can do. Decisions rest on these facts, and never on a runtime's name.

use serde::{Deserialize, Serialize};

use super::hardware::Cpu;
use super::health::HealthCheck;
use super::image_contents::{ImageContents, ImageKey};
use crate::mounts::engine_paths::EnginePaths;
use crate::plan::users;
use crate::settings::units::Cpus;
use crate::settings::{Ids, Network, Runtime};

/// What holds of a runtime wherever it runs. Each adapter states its own in full: nothing is assumed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RuntimeTraits {
    pub runtime: Runtime,
    /// Whether it runs sandboxes with no engine. It can then do without an image, over the host's system
    /// directories, and has no named volumes, OCI runtimes or GPUs.
    pub is_engineless: bool,
    /// Whether it can read an image's entrypoint before it starts one.
    pub inspects_images: bool,
    /// Whether it drives an engine's own program, and so takes `engine_binary` and `extra_args`.
    pub drives_program: bool,
    /// The runtime that reaches the same engines by another route.
    pub second_route_to: Option<Runtime>,
    /// Whether it picks another machine for each sandbox. It then has none of the host's files, and is used only when it is named.
    pub runs_elsewhere: bool,
    /// Whether callers on other machines, who do not share this host's locks, reach the same sandboxes.
    pub shared_among_hosts: bool,
    /// Whether only one sandbox at a time can have a task's durable volume.
    pub exclusive_volumes: bool,
    /// Whether the network is off only if a policy is enforced, which the runtime cannot check.
    pub needs_network_policy: bool,
    /// Whether the `kube_` settings apply.
    pub takes_kube_settings: bool,
    /// Whether a sandbox with nothing mounted at `/tmp` gets a writable one on disk.
    pub has_disk_for_tmp: bool,
    /// Whether installed packages outlast a stop.
    pub keeps_root: bool,
    /// Whether this process itself starts a sandbox and connects to it, so that a relay would gain nothing.
    pub has_no_daemon: bool,
    /// Whether a mount is made from the very file that was checked, and not from a path that is looked up again.
    pub mounts_open_files: bool,
    /// The values of `network` that it can give.
    pub networks: &'static [Network],
    /// What it enforces where the machine allows it.
    pub at_best: Enforcement,
}

/// Which limits a runtime enforces.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Enforcement {
    pub cpus: bool,
    pub memory: bool,
    pub pids: bool,
    pub disk: bool,
    /// Whether `noexec` and `nosuid` hold on scratch directories.
    pub mount_options: bool,
}

/// What a runtime can do on this machine.
#[derive(Debug, Clone, PartialEq)]
pub struct Capabilities {
    pub traits: RuntimeTraits,
    /// The engine and its version, such as `Docker 28.2`.
    pub description: String,
    /// Which of the caller's paths the engine can mount.
    pub sharing: EnginePaths,
    pub cpu: Option<Cpu>,
    pub enforces: Enforcement,
    /// What would let it enforce the CPU, memory and pid limits that it does not.
    pub limits_remedy: Option<&'static str>,
    pub max_cpus: Option<Cpus>,
    /// Whether the sandbox's root already is the caller, as on a rootless engine.
    pub root_is_caller: bool,
    /// Whether a sandbox has no user but its root, for want of other ids.
    pub has_one_user: bool,
    /// Whether files can be copied into a sandbox that has a read-only mount of the host's.
    pub copies_past_read_only: bool,
    pub runs_images: bool,
    pub filters_system_calls: bool,
}

impl Capabilities {
    /// What a runtime can do at best, where there is no engine to ask.
    pub fn at_best(traits: &RuntimeTraits) -> Self {
        Self {
            traits: *traits,
            description: traits.runtime.to_string(),
            sharing: if traits.runs_elsewhere { EnginePaths::Nothing } else { EnginePaths::All },
            cpu: None,
            copies_past_read_only: true,
            enforces: traits.at_best,
            limits_remedy: None,
            max_cpus: None,
            root_is_caller: false,
            has_one_user: false,
            runs_images: true,
            filters_system_calls: true,
        }
    }
}

/// Names one engine of a runtime. It is stored in a task's record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct EngineAddress {
    pub runtime: Runtime,
    /// Enough for the adapter to find this engine again.
    pub endpoint: String,
    /// The owner of sandboxes here, if it is not the local user.
    pub owner: Option<String>,
}

/// What a plan must know of an image.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ImageFacts {
    /// The image's id, which changes whenever the image does.
    pub id: String,
    /// Its size in bytes.
    pub size: u64,
    pub cpu: Option<Cpu>,
    pub workdir: Option<String>,
    /// What it has in the directories that a sandbox covers. It is empty until the image has been surveyed.
    pub contents: ImageContents,
    pub entrypoint: Vec<String>,
    /// Its `CMD`.
    pub command: Vec<String>,
    pub health: Option<HealthCheck>,
    /// Its `USER`. `None` is root.
    pub user: Option<String>,
    pub env: Vec<(String, String)>,
    /// The paths that it declares as `VOLUME`.
    pub volumes: Vec<String>,
}

/// What `extra_args` changes of the things that a plan rests on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RawFlags {
    pub read_only_root: bool,
    /// The user, as an image's `USER` would spell it.
    pub user: Option<String>,
    pub hostname: Option<String>,
}

impl ImageFacts {
    /// The image as it runs under these flags. A user by number takes over the image's home, as with `host_user`.
    pub fn under(mut self, flags: &RawFlags) -> Self {
        match &flags.user {
            Some(user) if users::is_root(user) => self.user = None,
            Some(user) if user.parse::<Ids>().is_err() => self.user = Some(user.clone()),
            _ => {}
        }
        self
    }

    /// The key under which its contents are cached.
    pub fn key(&self) -> ImageKey {
        ImageKey::new(&self.id, self.user.as_deref())
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }
}
