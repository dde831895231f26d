//! A plan, in the few terms that a provider needs. It is stored, so fields can only be added.

use std::path::{Path, PathBuf};

use sandbox_domain::mounts::directories::GUEST_DIR;
use sandbox_domain::mounts::mount;
use sandbox_domain::plan::hardening::Measure;
use sandbox_domain::plan::{Plan, RunAs};
use sandbox_domain::settings::units::MIB;
use sandbox_domain::{Error, Result, settings};
use serde::{Deserialize, Serialize};

/// The part of a box's directory that is its `/.sandbox`.
pub const GUEST_PART: &str = "guest";
const GUEST: &str = "/.sandbox/guest";

/// What one box is to be. It is the same for every call, but that a start may lack an optional mount whose source is away.
///
/// Whatever a later release adds that a provider must obey will come with a new [`Ability`](crate::Ability).
#[derive(Debug, Clone)]
pub struct Spec {
    pub(crate) dir: PathBuf,
    pub(crate) terms: StoredSpec,
    pub(crate) mounts: Vec<Mount>,
}

/// The part of a [`Spec`] that is stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredSpec {
    pub id: String,
    image: Option<String>,
    user: (u32, u32),
    capabilities: Vec<String>,
    mounts: Vec<StoredMount>,
    network: settings::Network,
    millicpus: Option<u32>,
    memory: Option<u64>,
    pids: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct StoredMount {
    target: String,
    source: StoredSource,
    read_only: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredSource {
    Host(PathBuf),
    Memory { bytes: u64, exec: bool },
}

/// What a box can reach. Every provider offers `Off`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Network {
    /// A loopback of its own, which is up, and nothing else.
    ///
    /// For the setting `allow` to work, the guest must be able to listen on ports 53, 80 and 443, as with
    /// `net.ipv4.ip_unprivileged_port_start = 0`, and
    /// `/etc/resolv.conf` must name no server but 127.0.0.1.
    Off,
    /// A network of its own, which reaches the outside.
    On,
    /// The host's network.
    Host,
}

/// Something to put at a path in a box. No program in it is set-uid, and no file a device.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Mount {
    /// The path in the box. Directories above it are to be made.
    pub target: String,
    /// What is to be there.
    pub source: Source,
    /// Whether the box may only read it.
    pub read_only: bool,
}

/// What is mounted. Refuse a kind that you do not know.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Source {
    /// A file or directory of the host's.
    #[non_exhaustive]
    Host {
        /// Its absolute path there.
        path: PathBuf,
    },
    /// An empty directory in memory, with mode 1777.
    #[non_exhaustive]
    Memory {
        /// Its size.
        bytes: u64,
        /// Whether programs in it may run. A provider that lacks [`NoExec`](crate::Ability::NoExec) ignores this.
        exec: bool,
    },
}

impl Spec {
    pub(crate) fn new(dir: PathBuf, terms: StoredSpec) -> Self {
        let mount = |StoredMount { target, source, read_only }| {
            let source = match source {
                StoredSource::Host(path) => Source::Host { path },
                StoredSource::Memory { bytes, exec } => Source::Memory { bytes, exec },
            };
            Mount { target, source, read_only }
        };
        Self { dir, mounts: terms.mounts.iter().cloned().map(mount).collect(), terms }
    }

    /// Hex digits that no other box has.
    pub fn id(&self) -> &str {
        &self.terms.id
    }

    /// A directory on the host for your own files of this box, which goes when the box does. Leave `guest` in it alone, and keep the rest out of the box's reach.
    pub fn folder(&self) -> &Path {
        &self.dir
    }

    /// The image that is its root, which is yours to fetch. Give the guest the image's variables, and start it in its `WORKDIR`.
    ///
    /// With no image, the root is yours to choose. It needs `sh` or `bash`, and may be read-only.
    pub fn image(&self) -> Option<&str> {
        self.terms.image.as_deref()
    }

    /// The uid and gid that the guest has in the box. It must be able to write the mounts that are not read-only.
    pub fn user(&self) -> (u32, u32) {
        self.terms.user
    }

    /// The only capabilities that it keeps, such as `CAP_CHOWN`.
    pub fn capabilities(&self) -> impl Iterator<Item = &str> {
        self.terms.capabilities.iter().map(String::as_str)
    }

    /// Its mounts, in the order in which to make them. They bring the guest too. A box also needs `/proc`, and a `/dev` with the harmless devices and `pts`.
    pub fn mounts(&self) -> &[Mount] {
        &self.mounts
    }

    /// What it can reach.
    pub fn network(&self) -> Network {
        match self.terms.network {
            settings::Network::Off => Network::Off,
            settings::Network::On => Network::On,
            settings::Network::Host => Network::Host,
        }
    }

    /// How many CPUs it may use. As with the other limits, there is none unless the provider has that [`Ability`](crate::Ability).
    pub fn cpus(&self) -> Option<f64> {
        self.terms.millicpus.map(|millicpus| f64::from(millicpus) / 1000.0)
    }

    /// The bytes of memory and swap that it may use.
    pub fn memory(&self) -> Option<u64> {
        self.terms.memory
    }

    /// How many processes and threads it may have.
    pub fn pids(&self) -> Option<u32> {
        self.terms.pids
    }

    /// The box's first process. To connect, run [`connect_command`](Self::connect_command) in the box as the same user, and use its stdin and stdout.
    pub fn guest_command(&self) -> Vec<&str> {
        vec![GUEST, "boot"]
    }

    /// Joins its stdin and stdout to the guest that [`guest_command`](Self::guest_command) started.
    pub fn connect_command(&self) -> Vec<&str> {
        vec![GUEST, "connect"]
    }

    /// In place of those two: a first process whose stdin is a listening Unix socket. To connect, connect to that socket.
    pub fn guest_command_on_socket(&self) -> Vec<&str> {
        vec![GUEST, "boot-inherited"]
    }
}

impl StoredSpec {
    /// Translates a plan, for the box whose directory is `dir`.
    pub fn of(plan: &Plan, dir: &Path) -> Result<Self> {
        if !plan.hardening.contains(&Measure::NoNewPrivileges) {
            let message = "a program's own runtime always forbids new privileges";
            return Err(Error::unsupported(message, "leave out `privileges`"));
        }
        let mut capabilities = Vec::new();
        for measure in &plan.hardening {
            match measure {
                Measure::KeepOnly(kept) => {
                    capabilities.extend(kept.iter().map(|kept| format!("CAP_{}", kept.name())))
                }
                // Every provider does the first, and the plan has a notice if it lacks the second.
                Measure::NoNewPrivileges | Measure::SystemCallFilter => {}
            }
        }
        let mut mounts = guest_mounts(&dir.join(GUEST_PART), plan.settings.persistent);
        for mount in &plan.mounts {
            mounts.push(translate(mount)?);
        }
        Ok(Self {
            id: plan.metadata.incarnation.clone(),
            image: plan.settings.image.as_ref().map(ToString::to_string),
            user: match plan.run_as {
                RunAs::HostUser { uid, gid } => (uid, gid),
                RunAs::Root | RunAs::ImageUser => (0, 0),
            },
            capabilities,
            mounts,
            network: plan.network,
            millicpus: plan.limits.cpus.map(|cpus| cpus.0),
            memory: plan.limits.memory.map(|size| size.0),
            pids: plan.limits.pids,
        })
    }
}

/// The mounts that make up `/.sandbox`. Shell state outlasts a stop only where the task's files do.
fn guest_mounts(guest: &Path, persistent: bool) -> Vec<StoredMount> {
    let in_memory = |mib: u64| StoredSource::Memory { bytes: mib * MIB, exec: true };
    let state = if persistent { StoredSource::Host(guest.join("state")) } else { in_memory(512) };
    let parts = [
        ("", StoredSource::Host(guest.into())),
        ("/run", in_memory(1)),
        ("/homes", in_memory(64)),
        ("/state", state),
    ];
    let mount = |(part, source): (&str, StoredSource)| StoredMount {
        target: format!("{GUEST_DIR}{part}"),
        source,
        read_only: part.is_empty(),
    };
    parts.map(mount).into()
}

fn translate(mount: &mount::Mount) -> Result<StoredMount> {
    let source = match &mount.source {
        mount::MountSource::Scratch { size, exec } => {
            StoredSource::Memory { bytes: size.0, exec: *exec }
        }
        mount::MountSource::Mask => StoredSource::Memory { bytes: 4096, exec: false },
        mount::MountSource::DurableDirectory(path) | mount::MountSource::Host { path, .. } => {
            StoredSource::Host(path.clone())
        }
        mount::MountSource::Volume(_)
        | mount::MountSource::DurableVolume { .. }
        | mount::MountSource::Overlay { .. } => {
            let message = format!("a program's own runtime has no volume for {}", mount.target);
            return Err(Error::unsupported(message, "mount a directory of the host's"));
        }
    };
    let read_only = mount.read_only || mount.source == mount::MountSource::Mask;
    Ok(StoredMount { target: mount.target.clone(), source, read_only })
}
