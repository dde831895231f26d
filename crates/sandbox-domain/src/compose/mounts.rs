//! Reading a service's `volumes` and `tmpfs`.

use super::scope::{Scope, each_key, plain_name, refuse};
use super::service::{NamedVolume, Service, Tmpfs};
use crate::mounts::volumes::{MountTarget, Volume, VolumeSource};
use crate::settings::Value;
use crate::settings::units::{ByteSize, GIB};
use crate::state::identity::digest;
use crate::{Error, Result};

/// How the name starts that a volume with none is given. No file can spell it.
pub const ANONYMOUS: &str = "_";
/// The size of a `tmpfs` that names none. The memory limit may make it less.
const TMPFS_SIZE: ByteSize = ByteSize(10 * GIB);

#[derive(Default)]
struct Entry {
    kind: String,
    source: String,
    target: String,
    read_only: bool,
    size: Option<ByteSize>,
}

pub fn add_volume(service: &mut Service, value: &Value, scope: &Scope<'_>) -> Result<()> {
    let Entry { kind, source, target, read_only, size } =
        if let Value::Table(_) = value { long_form(value) } else { short_form(value.text()?) }?;
    let target: MountTarget = target.parse()?;
    // A later file's entry takes the place of an earlier one's.
    service.volumes.retain(|volume| volume.target != target);
    if let Some(volumes) = &mut service.settings.volumes {
        volumes.retain(|volume| volume.target != target);
    }
    match kind.as_str() {
        "bind" => {
            let (path, _) = scope.resolve(&source)?;
            scope.granted.check_mount(&path, scope.directory, !read_only)?;
            if !scope.host.is_there(&path)? {
                let message = format!("{} does not exist", path.display());
                return Err(Error::invalid(message, "make that directory, or correct the path"));
            }
            let volume =
                Volume { target, source: VolumeSource::Host(path), read_only, relabel: None };
            service.settings.volumes.get_or_insert_default().insert(volume);
        }
        // It may be there to keep commands from the host's files below a bind, as with node_modules.
        "volume" if source.is_empty() => {
            let own = digest(&[service.name.as_bytes(), target.as_str().as_bytes()]);
            service.volumes.push(NamedVolume {
                name: format!("{ANONYMOUS}{own}"),
                target,
                read_only,
            })
        }
        "volume" => service.volumes.push(NamedVolume {
            name: plain_name(&source)?.into(),
            target,
            read_only,
        }),
        "tmpfs" => {
            service.tmpfs.push(Tmpfs { target, size: size.unwrap_or(TMPFS_SIZE), exec: false })
        }
        _ => return Err(refuse().within("type")),
    }
    Ok(())
}

fn short_form(text: &str) -> Result<Entry> {
    let (source, target, options) = match text.split(':').collect::<Vec<_>>()[..] {
        [target] => ("", target, ""),
        [source, target] if !source.is_empty() => (source, target, ""),
        [source, target, options] if !source.is_empty() => (source, target, options),
        _ => {
            return Err(Error::invalid(
                format!("{text:?} is not SOURCE:PATH"),
                "check that its variables are set",
            ));
        }
    };
    let is_known = |option: &&str| {
        ["", "ro", "rw", "z", "Z", "cached", "delegated", "consistent"].contains(option)
    };
    if let Some(option) = options.split(',').find(|option| !is_known(option)) {
        return Err(refuse().within(option));
    }
    Ok(Entry {
        kind: if source.starts_with(['.', '/', '~']) { "bind" } else { "volume" }.into(),
        source: source.into(),
        target: target.into(),
        read_only: options.split(',').any(|option| option == "ro"),
        size: None,
    })
}

fn long_form(table: &Value) -> Result<Entry> {
    let mut entry = Entry::default();
    each_key(table, |key, value| {
        match key {
            "type" => entry.kind = value.text()?.into(),
            "source" => entry.source = value.text()?.into(),
            "target" => entry.target = value.text()?.into(),
            "read_only" => entry.read_only = value.bool()?,
            "consistency" => {}
            "bind" | "volume" | "tmpfs" => each_key(value, |key, value| match key {
                "size" => value.parse().map(|size| entry.size = Some(size)),
                "create_host_path" | "selinux" => Ok(()),
                _ => Err(refuse()),
            })?,
            _ => return Err(refuse()),
        }
        Ok(())
    })?;
    Ok(entry)
}

/// Adds an entry of `tmpfs`: a path, and perhaps `:` and options.
pub fn add_tmpfs(service: &mut Service, entry: &str) -> Result<()> {
    let (target, options) = entry.split_once(':').unwrap_or((entry, ""));
    let mut tmpfs = Tmpfs { target: target.parse()?, size: TMPFS_SIZE, exec: false };
    for option in options.split(',') {
        match option.split_once('=').unwrap_or((option, "")) {
            ("size", size) => tmpfs.size = size.parse()?,
            ("exec" | "noexec", _) => tmpfs.exec = option == "exec",
            ("" | "rw" | "nosuid" | "nodev", _) | ("mode", "1777") => {}
            _ => return Err(refuse().within(option)),
        }
    }
    service.tmpfs.push(tmpfs);
    Ok(())
}
