//! A sandbox's directory on the host.
//!
//! ```text
//! NAME/sandbox.json   what it is; written once
//!      process.json   its first process and its cgroups, since its last start
//!      socket, log    made by the host, and out of the sandbox's sight
//!      upper/, work/  its changes to its image, if it has one; only a jailed guest reads them
//!      files/         its changes to an unpacked snapshot, if it has one; see `unpacked`
//!      tmp/           its /tmp, if it has no image and no mount there; the host reads nothing below it
//!      guest/         the sandbox's /.sandbox; the host reads only the guest there, which is read-only inside
//! ```

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox_domain::Result;
use sandbox_domain::mounts::directories::TMP;
use sandbox_domain::mounts::mount::Mount;
use sandbox_domain::plan::hardening::{LinuxCapability, Measure};
use sandbox_domain::plan::limits::Limits;
use sandbox_domain::plan::{HOSTNAME, Plan, RunAs};
use sandbox_domain::ports::GuestFiles;
use sandbox_domain::runtime::instance::{Created, Instance, State};
use sandbox_domain::settings::Network;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::state::record::trial_name;
use sandbox_domain::state::versioned::newer;
use sandbox_fs::{FileLock, LockMode, is_at, unless_absent};
use serde::{Deserialize, Serialize};

use crate::archive_helper;
use crate::errors::failed;
use crate::guest_file;
use crate::init_process::{InitProcess, read_if_there};
use crate::overlay::{ImageRoot, UPPER, WORK};
use crate::setup::id_map::IdMap;

/// The format of the directory and all in it.
const FORMAT: u64 = 1;
pub const TMP_ON_DISK: &str = "tmp";
/// What a volume's own directory calls the one that is mounted.
pub const VOLUME_FILES: &str = "data";
const GUEST: &str = "guest/guest";
const BOOT_FILE: &str = "guest/boot.json";
/// The wait for the lock. It is less than the core gives a start or a stop, so that no thread waits on after its caller has given up.
const LOCK_TIMEOUT: Duration = Duration::from_secs(55);
/// The last line of a stopped guest's log. The log's time is then the time of the stop.
const STOPPED: &str = "stopped\n";

/// What a sandbox is: its `sandbox.json`.
#[derive(Serialize, Deserialize)]
pub struct SandboxDescription {
    format: u64,
    pub id: String,
    pub labels: Labels,
    created: u64,
    pub run_as: RunAs,
    pub privileges: Vec<LinuxCapability>,
    pub mounts: Vec<Mount>,
    pub limits: Limits,
    pub network: Network,
    /// Its image. With none, it has the host's system directories.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<ImageRoot>,
    /// If root starts it, whether its root is the owner of each directory that is mounted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub acts_as_owner: bool,
    /// If root starts it, whether no command may make a file set-uid.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub forbids_set_uid: bool,
    /// Whether the set-id programs of its image work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_gain_privileges: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hostname: Option<String>,
}

impl SandboxDescription {
    pub fn hostname(&self) -> &str {
        self.hostname.as_deref().unwrap_or(HOSTNAME)
    }

    /// Whether its `/tmp` is in its directory. With no image, it has no root on disk to keep that in.
    pub fn has_tmp_dir(&self) -> bool {
        self.root.is_none() && self.mounts.iter().all(|mount| mount.target != TMP)
    }
}

/// An open directory of a sandbox, with its description.
pub struct SandboxDir {
    pub path: PathBuf,
    pub description: SandboxDescription,
    open: File,
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}

/// What is at the path of a sandbox's directory.
pub enum DirState {
    Nothing,
    /// Its description was read, and makes no sense, as after a power cut.
    Damaged,
    Whole(Box<SandboxDir>),
}

impl SandboxDir {
    /// The id of the plan's sandbox: its name and its incarnation.
    pub fn id_for(plan: &Plan) -> String {
        format!("{}@{}", plan.metadata.name, plan.metadata.incarnation)
    }

    pub fn ids(&self) -> IdMap {
        match (self.description.run_as, &self.description.root) {
            (RunAs::HostUser { uid, gid }, _) => IdMap::for_caller(Some((uid, gid))),
            (_, Some(root)) => root.ids(),
            _ => IdMap::for_caller(None),
        }
    }

    /// Makes the directory under another name and then renames it, which is atomic and fails if the name is taken.
    pub fn create(
        root: &Path,
        plan: &Plan,
        guest: &GuestFiles,
        image: Option<ImageRoot>,
    ) -> Result<Created> {
        let mut privileges = Vec::new();
        for measure in &plan.hardening {
            match measure {
                Measure::KeepOnly(kept) => privileges.clone_from(kept),
                // The jail takes these steps, the first unless it is told below not to.
                Measure::NoNewPrivileges | Measure::SystemCallFilter => {}
            }
        }
        let description = SandboxDescription {
            format: FORMAT,
            id: Self::id_for(plan),
            labels: plan.labels.clone(),
            created: millis(SystemTime::now()),
            run_as: plan.run_as,
            privileges,
            mounts: plan.mounts.clone(),
            limits: plan.limits.clone(),
            network: plan.network,
            root: image,
            acts_as_owner: plan.runs_commands_as_root(),
            forbids_set_uid: plan.forbids_set_uid(),
            may_gain_privileges: !plan.hardening.contains(&Measure::NoNewPrivileges),
            hostname: plan.hostname.clone(),
        };
        let draft = root.join(format!(".new-{}", plan.metadata.incarnation));
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
            let tmp = description.has_tmp_dir().then_some((TMP_ON_DISK, 0o1777));
            let parts = [("guest", 0o755), ("guest/state", 0o1777), ("guest/homes", 0o755)];
            for (part, mode) in parts.into_iter().chain(tmp) {
                fs::create_dir(draft.join(part))?;
                fs::set_permissions(draft.join(part), Permissions::from_mode(mode))?;
            }
            fs::write(draft.join(BOOT_FILE), &guest.boot)?;
            fs::set_permissions(draft.join(BOOT_FILE), Permissions::from_mode(0o644))?;
            guest_file::place(root, &draft.join(GUEST), &guest.program)?;
            if let Some(image) = &description.root {
                image.ids().make_dir(&draft.join(UPPER))?;
                image.ids().make_dir(&draft.join(WORK))?;
            }
            fs::write(draft.join("sandbox.json"), serde_json::to_vec(&description)?)?;
            fs::rename(&draft, root.join(&plan.name))
        };
        let Err(error) = make() else { return Ok(Created::New(description.id)) };
        // The sweep takes a draft that stays.
        let _ = fs::remove_dir_all(&draft);
        match error.kind() {
            ErrorKind::DirectoryNotEmpty | ErrorKind::AlreadyExists => Ok(Created::AlreadyExists),
            _ => Err(failed(root, error)),
        }
    }

    /// Opens the directory. `None` if it is not there, or is damaged.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        Ok(if let DirState::Whole(dir) = Self::examine(path)? { Some(*dir) } else { None })
    }

    pub fn examine(path: &Path) -> Result<DirState> {
        let read = || {
            let open = File::open(path)?;
            let json = read_if_there(path.join("sandbox.json"))?;
            // It may have been removed, and another made, between the two.
            Ok::<_, io::Error>(is_at(&open, path)?.then_some((open, json.unwrap_or_default())))
        };
        let (open, json) = match read() {
            Ok(Some(read)) => read,
            Err(error)
                if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Err(failed(path, error));
            }
            _ => return Ok(DirState::Nothing),
        };
        let json: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
        if let Some(format) = json["format"].as_u64().filter(|format| *format > FORMAT) {
            return Err(newer(&path.display().to_string(), &format.to_string()));
        }
        let Ok(description) = serde_json::from_value(json) else { return Ok(DirState::Damaged) };
        Ok(DirState::Whole(Box::new(Self { path: path.into(), description, open })))
    }

    /// Puts starts, stops and removals in order, until the result is dropped. `None` if it was removed meanwhile.
    pub fn lock(&self) -> Result<Option<FileLock>> {
        let acquire = || {
            let lock = FileLock::acquire_open(&self.open, LockMode::Exclusive, LOCK_TIMEOUT)?;
            Ok(is_at(&self.open, &self.path)?.then_some(lock))
        };
        acquire().map_err(|error| failed(&self.path, error))
    }

    /// Makes `program` its guest, unless it is already. After a failure, as on a full disk, it keeps the one that it has.
    pub fn update_guest(&self, program: &[u8]) {
        let (id, root) = (&self.description.id, self.path.parent().unwrap_or(&self.path));
        match guest_file::update(root, &self.path.join(GUEST), program) {
            Ok(false) => {}
            Ok(true) => tracing::debug!(id, "updated the guest"),
            Err(error) => tracing::info!(id, %error, "the sandbox keeps its old guest"),
        }
    }

    /// The directory that has the files of a volume.
    pub fn volume(&self, name: &str) -> PathBuf {
        volumes_beside(self.path.parent().unwrap_or(&self.path)).join(name).join(VOLUME_FILES)
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The path of the guest's socket. It goes through the open directory, since a socket's path may have only 108 bytes.
    pub fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/socket", self.open.as_raw_fd()).into()
    }

    pub fn log(&self) -> String {
        let log = fs::read_to_string(self.path.join("log")).unwrap_or_default();
        log.trim_end_matches(STOPPED).trim().into()
    }

    pub fn state(&self) -> Result<State> {
        let state = || {
            Ok(match InitProcess::load(&self.path)? {
                None if !self.path.join("log").try_exists()? => State::Created,
                Some(process) if process.is_alive()? => State::Running,
                Some(process) if process.is_visible()? => State::Stopped,
                // Its pid means nothing to a caller in another pid namespace, but its socket does.
                _ => match std::os::unix::net::UnixStream::connect(self.socket()) {
                    Ok(_) => State::Running,
                    Err(error) => match error.kind() {
                        ErrorKind::NotFound | ErrorKind::ConnectionRefused => State::Stopped,
                        _ => return Err(error),
                    },
                },
            })
        };
        state().map_err(|error| failed(&self.path, error))
    }

    pub fn instance(&self) -> Result<Instance> {
        let SandboxDescription { id, labels, created, .. } = &self.description;
        let state = self.state()?;
        let finished = (state == State::Stopped).then(|| self.stop_time().ok()).flatten();
        Ok(Instance {
            id: id.clone(),
            name: self.name(),
            labels: labels.clone(),
            state,
            created: Some(*created),
            finished,
            cause: None,
        })
    }

    /// When it stopped. No daemon sees a sandbox die, so one that was killed counts as stopped from when that was first noticed.
    fn stop_time(&self) -> io::Result<u64> {
        let path = self.path.join("log");
        if !fs::read(&path)?.ends_with(STOPPED.as_bytes()) {
            File::options().append(true).open(&path)?.write_all(STOPPED.as_bytes())?;
        }
        Ok(millis(fs::metadata(path)?.modified()?))
    }

    /// Ends its processes, if any, and removes its cgroups.
    pub fn end(&self, graceful: bool) -> Result<()> {
        end_process(&self.path, graceful)?;
        if self.state()? == State::Running {
            let reason = "its sandbox runs, but its processes cannot be seen from here";
            return Err(failed(&self.path, io::Error::other(reason)));
        }
        Ok(())
    }

    pub fn delete(&self) -> Result<()> {
        let trash = self.path.with_file_name(format!(".old-{}", self.description.id));
        // A full disk may have no room even for another name.
        delete(if fs::rename(&self.path, &trash).is_ok() { &trash } else { &self.path })
    }
}

/// Every name in `dir`. Among the sandboxes, one that starts with a dot is no sandbox's.
pub fn names_in(dir: &Path) -> Result<Vec<String>> {
    let name =
        |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    let names = fs::read_dir(dir).and_then(|entries| entries.map(name).collect());
    Ok(unless_absent(names).map_err(|error| failed(dir, error))?.unwrap_or_default())
}

/// The directory of the volumes of the sandboxes in `root`.
pub fn volumes_beside(root: &Path) -> PathBuf {
    root.with_file_name("volumes-1")
}

/// The name in an id, which is `NAME@INCARNATION`.
pub fn name_in(id: &str) -> &str {
    id.rsplit_once('@').map_or(id, |(name, _)| name)
}

/// Opens the directory of the sandbox with this id.
pub fn find_in(root: &Path, id: &str) -> Result<Option<SandboxDir>> {
    let name = name_in(id);
    // A sandbox on trial may get its final name between two looks.
    for name in [name.to_owned(), trial_name(name), name.to_owned()] {
        if let Some(dir) = SandboxDir::open(&root.join(name))?
            && dir.description.id == id
        {
            return Ok(Some(dir));
        }
    }
    Ok(None)
}

/// Ends the sandbox that has the directory `dir`, which may be damaged.
pub fn end_process(dir: &Path, graceful: bool) -> Result<()> {
    let process = InitProcess::load(dir).map_err(|error| failed(dir, error))?;
    process.map_or(Ok(()), |process| process.end(graceful))
}

pub fn delete(path: &Path) -> Result<()> {
    archive_helper::delete(path).map_err(|error| failed(path, error))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_root_of_format_1_is_read_whole() {
        let sample = include_str!("../tests/v1/root.json").parse::<Value>().unwrap();
        let root: ImageRoot = serde_json::from_value(sample.clone()).unwrap();
        assert_eq!(serde_json::json!(root), sample);
    }

    /// One that could not be read would be taken for damaged, and made anew.
    #[test]
    fn a_directory_of_format_1_is_read_whole() {
        let description = include_str!("../tests/v1/sandbox.json");
        let process = r#"{"pid": 7, "start_time": 9, "scope": "boot pid:[1]", "cgroups": ["/c"]}"#;
        let path = tempfile::tempdir().unwrap();
        fs::write(path.path().join("sandbox.json"), description).unwrap();
        fs::write(path.path().join("process.json"), process).unwrap();
        let dir = SandboxDir::open(path.path()).unwrap().unwrap();
        assert_eq!(serde_json::json!(dir.description), description.parse::<Value>().unwrap());
        assert_eq!(
            serde_json::json!(InitProcess::load(path.path()).unwrap()),
            process.parse::<Value>().unwrap()
        );
    }
}
