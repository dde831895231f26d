//! The parts of a container that are spelled alike in the API and on the command line.

use std::hash::{BuildHasher, RandomState};

use sandbox_domain::folders::{DURABLE, GUEST_FOLDER, HOME, SHARED_MEMORY, WORKSPACE};
use sandbox_domain::mounts::{Mount, Source};
use sandbox_domain::plan::{Plan, RunAs};
use sandbox_domain::ports::GuestFiles;
use sandbox_domain::settings::Network;
use sandbox_domain::volumes::{Relabel, Target};
use sandbox_domain::{Error, ErrorKind, Result};

use crate::Dialect;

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

pub fn network(plan: &Plan) -> Option<&'static str> {
    match plan.network {
        Network::On => None,
        Network::Off => Some("none"),
        Network::Host => Some("host"),
    }
}

/// A mount in the engines' terms.
pub enum Attachment {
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

pub fn attachment(mount: &Mount, dialect: Dialect) -> Result<Attachment> {
    // Podman would copy the image's files in, or the very files that a mask hides.
    let empty = if dialect == Dialect::Podman { ",notmpcopyup" } else { "" };
    let bind = |path: &std::path::Path, label| {
        let source = path.to_str().ok_or_else(|| {
            Error::invalid(
                format!("cannot mount {}: its path is not UTF-8", path.display()),
                "rename it",
            )
        })?;
        Ok(Attachment::Bind { source: source.into(), label })
    };
    match &mount.source {
        Source::Scratch { size, .. } if mount.target == SHARED_MEMORY => {
            Ok(Attachment::SharedMemory(size.0))
        }
        Source::Scratch { size, exec } => Ok(Attachment::Tmpfs {
            options: format!(
                "rw,{},nosuid,nodev,size={size}{empty}",
                if *exec { "exec" } else { "noexec" }
            ),
        }),
        Source::Mask if mount.target.contains(':') => Err(unspellable(&mount.target)),
        Source::Mask => {
            Ok(Attachment::Tmpfs { options: format!("ro,noexec,nosuid,size=4k{empty}") })
        }
        Source::DurableFolder(path) => bind(path, selinux_is_on().then_some("z")),
        Source::Host { path, relabel } => {
            bind(path, relabel.map(|relabel| if relabel == Relabel::Shared { "z" } else { "Z" }))
        }
        volume @ (Source::DurableVolume { .. } | Source::Volume(_)) => {
            Ok(Attachment::Volume { name: volume_name(volume).unwrap_or_default() })
        }
    }
}

pub fn volume_name(source: &Source) -> Option<String> {
    match source {
        Source::DurableVolume { task, part } => Some(format!("{task}-{part}")),
        Source::Volume(name) => Some(name.clone()),
        _ => None,
    }
}

/// Where to mount an anonymous volume with the plan's labels. Podman cannot label one.
pub fn labelled_volumes(plan: &Plan, dialect: Dialect) -> impl Iterator<Item = &str> {
    plan.image_volumes.iter().filter(move |_| dialect == Dialect::Docker).map(Target::as_str)
}

/// `SOURCE:TARGET:OPTIONS`. Engines create a missing source that is given so, hence it is the last resort.
pub fn colon_form(
    source: &str,
    mount: &Mount,
    label: Option<&str>,
    dialect: Dialect,
) -> Result<String> {
    if let Some(path) = [source, &mount.target].into_iter().find(|path| path.contains(':')) {
        return Err(unspellable(path));
    }
    let mut options = vec![if mount.read_only { "ro" } else { "rw" }];
    options.extend(label);
    // Docker has no such option in this form, so the plan refuses a labelled source with mounts in it.
    if dialect == Dialect::Podman && leaves_out_nested_mounts(mount) {
        options.push("bind");
    }
    Ok(format!("{source}:{}:{}", mount.target, options.join(",")))
}

/// Engines make only the top of a bind read-only, and what is mounted below it would be writable.
pub fn leaves_out_nested_mounts(mount: &Mount) -> bool {
    mount.read_only && matches!(mount.source, Source::Host { .. })
}

fn unspellable(path: &str) -> Error {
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

/// Podman's API cannot turn detaching off, so it gets a sequence that no stream will hold.
pub fn detach_keys() -> String {
    let keys: Vec<String> = (0..24)
        .map(|index| char::from(b'a' + (RandomState::new().hash_one(index) % 26) as u8).into())
        .collect();
    keys.join(",")
}

/// The archive that is unpacked into a container's root before it first starts.
pub fn payload(plan: &Plan, guest: &GuestFiles) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut add = |path: &str, mode: u32, content: Option<&[u8]>| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(if content.is_some() {
            tar::EntryType::Regular
        } else {
            tar::EntryType::Directory
        });
        header.set_size(content.map_or(0, |content| content.len() as u64));
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path.trim_start_matches('/'), content.unwrap_or_default())
    };
    let as_root = plan.run_as == RunAs::Root;
    let own = if as_root { 0o700 } else { 0o1777 };
    let mut build = || {
        add(GUEST_FOLDER, 0o755, None)?;
        add(CONNECT[0], 0o755, Some(&guest.program))?;
        add(&format!("{GUEST_FOLDER}/boot.json"), 0o644, Some(guest.boot.as_bytes()))?;
        add(&format!("{GUEST_FOLDER}/run"), own, None)?;
        add(&format!("{GUEST_FOLDER}/state"), own, None)?;
        // A tmpfs or new volume takes the mode of the folder beneath it, whatever its options say,
        // and a guest that is not root cannot mend that.
        for mount in plan.mounts.iter().filter(|mount| {
            matches!(mount.source, Source::Scratch { .. } | Source::DurableVolume { .. })
        }) {
            if mount.target == "/tmp"
                || (!as_root && [HOME, WORKSPACE].contains(&mount.target.as_str()))
            {
                add(&mount.target, 0o1777, None)?;
            }
        }
        Ok(())
    };
    build().and_then(|()| archive.into_inner()).map_err(|error: std::io::Error| {
        Error::new(
            ErrorKind::StartFailed,
            format!("cannot pack the guest: {error}"),
            "check `guest_path`",
        )
    })
}
