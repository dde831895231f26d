//! The parts of a container that are spelled alike in the API and on the command line.

use std::hash::{BuildHasher, RandomState};

use sandbox_domain::mounts::directories::{DURABLE, SHARED_MEMORY};
use sandbox_domain::mounts::mount::{Mount, MountSource};
use sandbox_domain::mounts::volumes::{MountTarget, Relabel};
use sandbox_domain::network::RESOLVER;
use sandbox_domain::plan::{HOSTNAME, Plan, RunAs};
use sandbox_domain::runtime::hardware::Gpus;
use sandbox_domain::settings::Network;
use sandbox_domain::{Error, Result};

use crate::Dialect;

/// The command that joins its stdin and stdout to the guest.
pub const CONNECT: [&str; 2] = ["/.sandbox/guest", "connect"];
/// What Podman copies from its own environment, and Docker's CLI from its settings, passwords included.
pub const PROXY_VARIABLES: [&str; 10] = [
    "http_proxy",
    "https_proxy",
    "ftp_proxy",
    "no_proxy",
    "all_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "FTP_PROXY",
    "NO_PROXY",
    "ALL_PROXY",
];

/// The first process's whole command line.
pub fn command(plan: &Plan) -> Vec<String> {
    plan.entrypoint.iter().cloned().chain([CONNECT[0].into(), "boot".into()]).collect()
}

pub fn user(plan: &Plan) -> Option<String> {
    match plan.run_as {
        RunAs::Root => Some("0:0".into()),
        RunAs::ImageUser => None,
        RunAs::HostUser { uid, gid } => Some(format!("{uid}:{gid}")),
    }
}

/// The network that it is created on. It joins its service's others once it runs.
pub fn network(plan: &Plan) -> Option<&str> {
    if let Some(first) = plan.networks.first() {
        return Some(&first.network);
    }
    match plan.network {
        Network::On => None,
        Network::Off => Some("none"),
        Network::Host => Some("host"),
    }
}

/// The host name to give: its service's, or ours for Docker, whose own leads nowhere with no network.
pub fn hostname(plan: &Plan, dialect: Dialect) -> Option<&str> {
    plan.hostname.as_deref().filter(|name| dialect == Dialect::Docker || *name != HOSTNAME)
}

/// The line that leads that name to the loopback, where the container has no other address. Podman sees to that itself.
pub fn own_host(plan: &Plan, dialect: Dialect) -> Option<String> {
    let name = hostname(plan, dialect)
        .filter(|_| dialect == Dialect::Docker && network(plan) == Some("none"))?;
    Some(format!("{name}:127.0.0.1"))
}

/// The name server to give Docker. Podman takes none with no network, and is given a file: see [`crate::create`].
pub fn resolver(plan: &Plan, dialect: Dialect) -> Option<&'static str> {
    (plan.network == Network::Off && dialect == Dialect::Docker).then_some(RESOLVER)
}

/// The sysctl to set to 0, so that the guest needs no capability for ports 53, 80 and 443. Docker sets it unasked.
pub fn low_ports(plan: &Plan, dialect: Dialect) -> Option<&'static str> {
    (plan.network == Network::Off && dialect == Dialect::Podman)
        .then_some("net.ipv4.ip_unprivileged_port_start")
}

/// The GPUs' names in NVIDIA's container toolkit, by which Podman finds them.
pub fn gpu_devices(gpus: &Gpus) -> Vec<String> {
    let ids = match gpus {
        Gpus::All => vec!["all".into()],
        Gpus::Count(count) => (0..*count).map(|index| index.to_string()).collect(),
        Gpus::Devices(ids) => ids.clone(),
    };
    ids.iter().map(|id| format!("nvidia.com/gpu={id}")).collect()
}

/// A mount in the engines' terms.
pub enum EngineMount {
    SharedMemory(u64),
    Tmpfs {
        options: String,
    },
    /// `label` is `z` or `Z`, which only the colon-separated form can carry.
    Bind {
        source: String,
        label: Option<&'static str>,
    },
    Volume {
        name: String,
    },
}

pub fn engine_mount(mount: &Mount, dialect: Dialect) -> Result<EngineMount> {
    // Podman would copy the image's files in, or the very files that a mask hides.
    let empty = if dialect == Dialect::Podman { ",notmpcopyup" } else { "" };
    let bind = |path: &std::path::Path, label| {
        let source = path.to_str().ok_or_else(|| {
            Error::invalid(
                format!("cannot mount {}: its path is not UTF-8", path.display()),
                "rename it",
            )
        })?;
        Ok(EngineMount::Bind { source: source.into(), label })
    };
    match &mount.source {
        MountSource::Scratch { size, .. } if mount.target == SHARED_MEMORY => {
            Ok(EngineMount::SharedMemory(size.0))
        }
        MountSource::Scratch { size, exec } => Ok(EngineMount::Tmpfs {
            options: format!(
                "rw,{},nosuid,nodev,size={size}{empty}",
                if *exec { "exec" } else { "noexec" }
            ),
        }),
        MountSource::Mask if mount.target.contains(':') => Err(colon_in_path(&mount.target)),
        MountSource::Mask => {
            Ok(EngineMount::Tmpfs { options: format!("ro,noexec,nosuid,size=4k{empty}") })
        }
        MountSource::Overlay { .. } => Err(Error::unsupported(
            format!("an engine cannot mount an overlay at {}", mount.target),
            "use the native runtime",
        )),
        MountSource::DurableDirectory(path) => bind(path, selinux_is_on().then_some("z")),
        MountSource::Host { path, relabel } => {
            bind(path, relabel.map(|relabel| if relabel == Relabel::Shared { "z" } else { "Z" }))
        }
        volume @ (MountSource::DurableVolume { .. } | MountSource::Volume(_)) => {
            Ok(EngineMount::Volume { name: volume.volume_name().unwrap_or_default() })
        }
    }
}

/// Whether Docker must be told not to fill a volume. It would fill a new durable one with no sign of whether it finished.
pub fn starts_empty(mount: &Mount, dialect: Dialect) -> bool {
    dialect == Dialect::Docker && matches!(mount.source, MountSource::DurableVolume { .. })
}

/// Where to mount an anonymous volume with the plan's labels. Podman cannot label one.
pub fn labelled_volumes(plan: &Plan, dialect: Dialect) -> impl Iterator<Item = &str> {
    plan.image_volumes.iter().filter(move |_| dialect == Dialect::Docker).map(MountTarget::as_str)
}

/// Spells a mount as `SOURCE:TARGET:OPTIONS`. Engines create a missing source that is given so, hence it is the last resort.
pub fn colon_form(
    source: &str,
    mount: &Mount,
    label: Option<&str>,
    dialect: Dialect,
) -> Result<String> {
    if let Some(path) = [source, &mount.target].into_iter().find(|path| path.contains(':')) {
        return Err(colon_in_path(path));
    }
    let mut options = vec![if mount.read_only { "ro" } else { "rw" }];
    options.extend(label);
    // Docker has no such option in this form, so the plan refuses a labelled source with mounts in it.
    if dialect == Dialect::Podman && leaves_out_nested_mounts(mount) {
        options.push("bind");
    }
    Ok(format!("{source}:{}:{}", mount.target, options.join(",")))
}

/// Whether a bind must not be recursive. Engines make only its top read-only, so mounts below would be writable.
pub fn leaves_out_nested_mounts(mount: &Mount) -> bool {
    mount.read_only && matches!(mount.source, MountSource::Host { .. })
}

fn colon_in_path(path: &str) -> Error {
    Error::unsupported(
        format!("the engine cannot take the colon in {path} for this kind of mount"),
        "rename it, or leave out the z or Z option",
    )
}

fn selinux_is_on() -> bool {
    std::path::Path::new("/sys/fs/selinux/enforce").exists()
}

pub fn durable_volumes(task: &str) -> impl Iterator<Item = String> {
    DURABLE.iter().map(move |(part, _)| format!("{task}-{part}"))
}

/// A sequence of keys that no stream will hold, since Podman's API cannot turn detaching off.
pub fn detach_keys() -> String {
    let keys: Vec<String> = (0..24)
        .map(|index| char::from(b'a' + (RandomState::new().hash_one(index) % 26) as u8).into())
        .collect();
    keys.join(",")
}
