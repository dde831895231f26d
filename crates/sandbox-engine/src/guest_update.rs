//! Gives a stopped container the current guest before it starts again.
//!
//! An engine can only unpack an archive into a container, and deletes a file before it writes the new one. So the
//! archive holds the guest under a temporary name, and then a hard link to that. A full disk or a caller's death
//! leaves the old guest whole.

use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use sandbox_domain::mounts::directories::GUEST_DIR;
use sandbox_domain::runtime::instance::{Created, Instance, State};
use sandbox_domain::state::identity::Labels;
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::archive::{Kind, Member, Reader, Writer};
use serde_json::Value;

use crate::archives::{self, Archives, OnTypeConflict};
use crate::roots::ImageCalls;
use crate::{Dialect, responses};

const GUEST: &str = "/.sandbox/guest";
/// The new guest's name until it is whole. An archive cannot delete, so an empty file stays.
const TEMPORARY: &str = "guest.new";
const MODE: u32 = 0o755;
/// Leaves most of a start's deadline to the start itself.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(20);
/// The most that is read of an archive, whose size the sandbox chooses.
const MAX_EXPORT: u64 = 64 << 20;

/// The engine's calls that an adapter must provide for this module.
#[async_trait]
pub trait GuestUpdateCalls: Archives + ImageCalls {
    /// The engine's dialect, whatever its client's.
    async fn dialect(&self) -> Result<Dialect>;

    /// The API's description of a path in a container, which is quicker than an export. `None` if there is none to be had.
    async fn stat(&self, _id: &str, _path: &str) -> Option<Value> {
        None
    }

    /// Creates the container as root's, with no network and no mount but its volume.
    async fn create_helper(&self, helper: &VolumeHelper) -> Result<Created>;
}

/// A container that is never started, through which the guest's volume is reached.
///
/// The sandbox itself will not do: rootless Docker copies nothing into or out of one with a read-only mount.
pub struct VolumeHelper {
    pub name: String,
    pub image: String,
    /// The volume, as `NAME:TARGET`.
    pub mount: String,
    pub labels: Labels,
}

/// What tells one guest's file from another's, without its content.
#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    size: u64,
    mode: u32,
    /// In seconds since 1970.
    modified: i64,
}

/// The modification time to give a guest's file. It is a hash of the program, so a `stat` says which guest is there.
pub(crate) fn fingerprint(program: &[u8]) -> u32 {
    let mut hasher = DefaultHasher::new();
    hasher.write(program);
    (hasher.finish() >> 34) as u32
}

/// Installs `program` as the guest of `instance`, if that is stopped and has another.
///
/// After a failure the sandbox starts with the guest that it has. It is an error only if it has none and the machine is
/// at fault, since the start would then fail as if the sandbox were broken.
pub async fn before_start(
    engine: &dyn GuestUpdateCalls,
    instance: &Instance,
    program: &[u8],
) -> Result<()> {
    if instance.state != State::Stopped || program.is_empty() {
        return Ok(());
    }
    let id = &instance.id;
    let started = Instant::now();
    let updated = tokio::time::timeout(UPDATE_TIMEOUT, update(engine, instance, program));
    let Err(error) = updated.await.unwrap_or_else(|_| Err(failed("the engine took too long")))
    else {
        tracing::debug!(id, elapsed = ?started.elapsed(), "the guest is current");
        return Ok(());
    };
    tracing::info!(id, %error, "the sandbox keeps its old guest");
    if error.machine_fault().is_some()
        && let Ok(found) = installed_version(engine, id).await
        && found.is_none_or(|found| found.size == 0)
    {
        return Err(error);
    }
    Ok(())
}

async fn update(engine: &dyn GuestUpdateCalls, instance: &Instance, program: &[u8]) -> Result<()> {
    let id = &instance.id;
    let modified = fingerprint(program).into();
    let wanted = FileVersion { size: program.len() as u64, mode: MODE, modified };
    let is_current = async |id: &str| {
        installed_version(engine, id).await.is_ok_and(|found| found == Some(wanted))
    };
    if is_current(id).await {
        return Ok(());
    }
    tracing::debug!(id, "updating the guest");
    let container = engine.inspect_container(id).await?;
    if let Some(helper) = VolumeHelper::for_sandbox(instance, &container)? {
        let helper = helper.create(engine).await?;
        let installed = if is_current(&helper).await {
            Ok(())
        } else {
            install(engine, &helper, GUEST_DIR, "", program, wanted).await
        };
        return engine.remove(&helper, true).await.and(installed);
    }
    match engine.dialect().await? {
        // Podman follows a link in the destination into any mount, even a read-only one. Below `/` it sees no mounts.
        Dialect::Podman => install(engine, id, "/", &GUEST_DIR[1..], program, wanted).await,
        // Docker has the mounts in place wherever it unpacks.
        Dialect::Docker if has_own_guest_dir(engine, id).await? => {
            install(engine, id, GUEST_DIR, "", program, wanted).await
        }
        Dialect::Docker => Err(failed(&format!("a command has replaced {GUEST_DIR}"))),
    }
}

/// The version of the container's guest. `None` if no regular file is there.
async fn installed_version(engine: &dyn GuestUpdateCalls, id: &str) -> Result<Option<FileVersion>> {
    let from_stat = |stat: Value| {
        Some(FileVersion {
            size: stat["size"].as_u64()?,
            // Only what is not a regular file has higher bits.
            mode: stat["mode"].as_u64().filter(|mode| *mode <= 0o777)? as u32,
            modified: stat["mtime"].as_str()?.parse::<jiff::Timestamp>().ok()?.as_second(),
        })
    };
    if let Some(stat) = engine.stat(id, GUEST).await {
        return Ok(from_stat(stat));
    }
    let Some(tar) = engine.export(id, GUEST).await? else { return Ok(None) };
    let first = archives::read(tar, |bytes| {
        let mut bytes = bytes.take(MAX_EXPORT);
        let first = Reader::new(&mut bytes).next_member()?;
        // Cut off, `podman cp` may be half-way through unmounting the root that the next call needs.
        io::copy(&mut bytes, &mut io::sink())?;
        Ok(first)
    });
    let first = first.await.map_err(|error| failed(&error.to_string()))?;
    let file = first.filter(|member| member.kind == Kind::File);
    Ok(file.map(|file| FileVersion {
        size: file.size,
        mode: file.mode & 0o7777,
        modified: file.modified.0,
    }))
}

/// Whether `/.sandbox` is still a directory with the boot file, and so not a link.
///
/// A command can also have a mount land there, but passes this only with one in which it could write these files itself.
async fn has_own_guest_dir(engine: &dyn GuestUpdateCalls, id: &str) -> Result<bool> {
    let Some(tar) = engine.export(id, GUEST_DIR).await? else { return Ok(false) };
    let found = archives::read(tar, |bytes| {
        let boot_file = Path::new(&GUEST_DIR[1..]).join("boot.json");
        let mut archive = Reader::new(bytes.take(MAX_EXPORT));
        while let Some(member) = archive.next_member()? {
            if member.path == boot_file {
                return Ok(true);
            }
        }
        Ok(false)
    });
    found.await.map_err(|error| failed(&error.to_string()))
}

/// Unpacks the guest at `destination` in the container, into the directory `below` that.
async fn install(
    engine: &dyn GuestUpdateCalls,
    id: &str,
    destination: &str,
    below: &str,
    program: &[u8],
    version: FileVersion,
) -> Result<()> {
    let member = |name: &str, kind| Member {
        modified: (version.modified, 0),
        ..Member::new(Path::new(below).join(name), kind, MODE)
    };
    let empty = member(TEMPORARY, Kind::File);
    let whole = Member { size: version.size, ..empty.clone() };
    let link = member("guest", Kind::HardLink(empty.path.clone()));
    let import = async |members: &[&Member]| {
        let tar = pack(members, program).map_err(|error| failed(&error.to_string()))?;
        // To replace a directory, an engine would delete all in it, and the host's files may be mounted there.
        let answer = engine
            .import(id, destination, Box::pin(Cursor::new(tar)), OnTypeConflict::Fail)
            .await?;
        answer.map_err(|reason| failed(&reason))
    };
    let installed = import(&[&whole, &link, &empty]).await;
    // A part of the guest would hold the disk's last free space, which the start needs.
    if installed.is_err()
        && let Err(error) = import(&[&empty]).await
    {
        tracing::debug!(id, %error, "a part of the new guest may be left");
    }
    installed
}

/// An archive of `members`, each with as much of `program` as its size says.
fn pack(members: &[&Member], program: &[u8]) -> io::Result<Vec<u8>> {
    let mut tar = Vec::new();
    let mut writer = Writer::new(&mut tar);
    for member in members {
        writer.append(member, program)?;
    }
    writer.finish()?;
    Ok(tar)
}

impl VolumeHelper {
    /// The helper for a sandbox whose inspection is `container`. `None` if its guest is on its root.
    fn for_sandbox(instance: &Instance, container: &Value) -> Result<Option<Self>> {
        let mut mounts = container["Mounts"].as_array().into_iter().flatten();
        let Some(mount) = mounts.find(|mount| mount["Destination"] == GUEST_DIR) else {
            return Ok(None);
        };
        let Some(volume) = mount["Name"].as_str().filter(|_| mount["Type"] == "volume") else {
            return Err(failed(&format!("{GUEST_DIR} is a mount of the user's")));
        };
        let name = format!("{}-{}-guest", instance.name, &instance.id[..instance.id.len().min(12)]);
        Ok(Some(Self {
            image: responses::image_of(container)?,
            mount: format!("{volume}:{GUEST_DIR}"),
            labels: private_labels(&instance.labels, &name),
            name,
        }))
    }

    /// Creates it, in the place of one that a dead caller left, and gives its id.
    async fn create(&self, engine: &dyn GuestUpdateCalls) -> Result<String> {
        for _ in 0..2 {
            if let Created::New(id) = engine.create_helper(self).await? {
                return Ok(id);
            }
            engine.remove(&self.name, false).await?;
        }
        Err(failed(&format!("the name {} is taken", self.name)))
    }
}

/// A sandbox's labels, changed to those of a private one called `name`, so that the reaper takes a helper whose caller died.
fn private_labels(labels: &Labels, name: &str) -> Labels {
    let mut private = labels.clone();
    for (key, value) in labels {
        let Some(namespace) = key.strip_suffix("-settings") else { continue };
        let Ok(metadata) = serde_json::from_str(value) else { continue };
        let metadata = CreationMetadata {
            name: name.into(),
            private: true,
            choices: sandbox_domain::settings::Given::default().into(),
            persistent_dirs: Vec::new(),
            binds: Some(Vec::new()),
            origin: None,
            ..metadata
        };
        private.insert(key.clone(), serde_json::json!(metadata).to_string());
        private.insert(format!("{namespace}-kind"), "private".into());
    }
    private
}

fn failed(reason: &str) -> Error {
    let message = format!("cannot update the sandbox's guest: {reason}");
    Error::new(ErrorKind::StartFailed, message, "see the engine's log, and try again")
        .caused_by_text(reason)
}
