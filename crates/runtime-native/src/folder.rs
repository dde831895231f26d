//! A sandbox's folder on the host.
//!
//! ```text
//! NAME/sandbox.json   what it is; written once
//!      process.json   its first process and its cgroups, since its last start
//!      socket, log    made by the host, and out of the sandbox's sight
//!      guest/         the sandbox's /.sandbox; the host reads nothing below it
//! ```

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox_domain::Result;
use sandbox_domain::identity::Labels;
use sandbox_domain::limits::Limits;
use sandbox_domain::mounts::Mount;
use sandbox_domain::plan::{Plan, Privilege, RunAs};
use sandbox_domain::ports::{Created, GuestFiles, Instance, State};
use sandbox_domain::record::newer;
use sandbox_domain::settings::Network;
use serde::{Deserialize, Serialize};

use crate::failed;
use crate::process::Process;

/// Of the folder and all in it.
const FORMAT: u64 = 1;
/// The guest's last line. The log's time is then the time of the stop.
const STOPPED: &str = "stopped\n";
/// What a crash left half made or half deleted is cleared after this long.
const DEBRIS_AGE: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub struct Description {
    format: u64,
    pub id: String,
    pub labels: Labels,
    created: u64,
    pub run_as: RunAs,
    pub privileges: Vec<Privilege>,
    pub mounts: Vec<Mount>,
    pub limits: Limits,
    pub network: Network,
}

pub struct Folder {
    pub path: PathBuf,
    pub description: Description,
    open: File,
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}

impl Folder {
    /// Made under another name and then renamed, which is atomic and fails if the name is taken.
    pub fn create(root: &Path, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        let (name, incarnation) = (&plan.stamp.name, &plan.stamp.incarnation);
        let description = Description {
            format: FORMAT,
            id: format!("{name}@{incarnation}"),
            labels: plan.labels.clone(),
            created: millis(SystemTime::now()),
            run_as: plan.run_as,
            privileges: plan.privileges.clone(),
            mounts: plan.mounts.clone(),
            limits: plan.limits.clone(),
            network: plan.network,
        };
        let draft = root.join(format!(".new-{incarnation}"));
        let make = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&draft)?;
            let parts = [
                ("guest", 0o755, None),
                ("guest/state", 0o1777, None),
                ("guest/homes", 0o755, None),
            ];
            for (part, mode, content) in parts.into_iter().chain([
                ("guest/guest", 0o755, Some(&*guest.program)),
                ("guest/boot.json", 0o644, Some(guest.boot.as_bytes())),
            ]) {
                let path = draft.join(part);
                content
                    .map_or_else(|| fs::create_dir(&path), |content| fs::write(&path, content))?;
                fs::set_permissions(path, Permissions::from_mode(mode))?;
            }
            fs::write(draft.join("sandbox.json"), serde_json::to_vec(&description)?)?;
            fs::rename(&draft, root.join(name))
        };
        match make().inspect_err(|_| drop(fs::remove_dir_all(&draft))) {
            Ok(()) => Ok(Created::New(description.id)),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::DirectoryNotEmpty | io::ErrorKind::AlreadyExists
                ) =>
            {
                Ok(Created::AlreadyExists)
            }
            Err(error) => Err(failed(root, error)),
        }
    }

    pub fn open(path: &Path) -> Result<Option<Self>> {
        let opened = File::open(path).and_then(|open| {
            Ok((fs::read(path.join("sandbox.json")), open.metadata()?.ino(), open))
        });
        let (json, open) = match opened {
            Ok((json, inode, open))
                if fs::metadata(path).is_ok_and(|named| named.ino() == inode) =>
            {
                (json.unwrap_or_default(), open)
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(failed(path, error));
            }
            _ => return Ok(None),
        };
        let json: serde_json::Value = serde_json::from_slice(&json).unwrap_or_default();
        if let Some(format) = json["format"].as_u64().filter(|format| *format > FORMAT) {
            return Err(newer(&path.display().to_string(), &format.to_string()));
        }
        match serde_json::from_value(json) {
            Ok(description) => Ok(Some(Self { path: path.into(), description, open })),
            // As after a power cut. It holds no durable folder, so the task's next command makes it anew.
            Err(_) if open.metadata().is_ok_and(|folder| folder.is_dir()) => {
                Process::load(path).map_or(Ok(()), |process| process.end(false))?;
                delete(path).map(|()| None).map_err(|error| failed(path, error))
            }
            Err(_) => Ok(None),
        }
    }

    pub fn all(root: &Path) -> Result<Vec<Self>> {
        let entries = match fs::read_dir(root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| failed(root, error))?,
        };
        let mut folders = Vec::new();
        for entry in entries {
            let entry = entry.map_err(|error| failed(root, error))?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                folders.extend(Self::open(&entry.path())?);
            } else if entry
                .metadata()
                .and_then(|debris| debris.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > DEBRIS_AGE))
            {
                let _ = delete(&entry.path());
            }
        }
        Ok(folders)
    }

    /// Puts starts, stops and removals in order, until the result is dropped. `None` if it was removed meanwhile.
    pub fn lock(&self) -> Option<impl Sized + use<>> {
        struct Turn(File);
        impl Drop for Turn {
            fn drop(&mut self) {
                // A sandbox that another thread is starting has a copy of the descriptor.
                let _ = self.0.unlock();
            }
        }
        let turn = Turn(self.open.try_clone().ok()?);
        turn.0.lock().ok()?;
        (fs::metadata(&self.path).ok()?.ino() == self.open.metadata().ok()?.ino()).then_some(turn)
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Named through the open folder, since a socket's path may have only 108 bytes.
    pub fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/socket", self.open.as_raw_fd()).into()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path.join("log"))
            .unwrap_or_default()
            .trim_end_matches(STOPPED)
            .trim()
            .into()
    }

    pub fn instance(&self) -> Instance {
        let Description { id, labels, created, .. } = &self.description;
        let state = match Process::load(&self.path) {
            None if !self.path.join("log").exists() => State::Created,
            Some(process) if process.is_alive() => State::Running,
            // Its pid means nothing to a caller in another pid namespace, but its socket does.
            Some(process) if process.is_visible() => State::Stopped,
            _ if std::os::unix::net::UnixStream::connect(self.socket()).is_ok() => State::Running,
            _ => State::Stopped,
        };
        let finished = (state == State::Stopped).then(|| self.stop_time().ok()).flatten();
        Instance {
            id: id.clone(),
            name: self.name(),
            labels: labels.clone(),
            state,
            created: Some(*created),
            finished,
            cause: None,
        }
    }

    /// No daemon sees a sandbox die. One that was killed counts as stopped from when that was first noticed.
    fn stop_time(&self) -> io::Result<u64> {
        let path = self.path.join("log");
        if !fs::read(&path)?.ends_with(STOPPED.as_bytes()) {
            File::options().append(true).open(&path)?.write_all(STOPPED.as_bytes())?;
        }
        Ok(millis(fs::metadata(path)?.modified()?))
    }

    /// Ends its processes, if any, and removes its cgroups.
    pub fn end(&self, gently: bool) -> Result<()> {
        Process::load(&self.path).map_or(Ok(()), |process| process.end(gently))?;
        match self.instance().state {
            State::Running => Err(failed(
                &self.path,
                io::Error::other("its sandbox runs, but its processes cannot be seen from here"),
            )),
            _ => Ok(()),
        }
    }

    pub fn delete(&self) -> Result<()> {
        let debris = self.path.with_file_name(format!(".old-{}", self.description.id));
        fs::rename(&self.path, &debris)
            .and_then(|()| delete(&debris))
            .map_err(|error| failed(&self.path, error))
    }
}

/// Also deletes folders that a command, now dead, closed to their own owner.
fn delete(path: &Path) -> io::Result<()> {
    if fs::remove_dir_all(path).is_ok() || !path.exists() {
        return Ok(());
    }
    let mut pending = vec![path.to_owned()];
    while let Some(folder) = pending.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        pending.extend(
            fs::read_dir(&folder)?
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(path)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    /// One that could not be read would be taken for damaged, and made anew.
    #[test]
    fn a_folder_of_format_1_is_read_whole() {
        let description = include_str!("../tests/v1/sandbox.json");
        let process = r#"{"pid": 7, "start_time": 9, "scope": "boot pid:[1]", "cgroups": ["/c"]}"#;
        let path = tempfile::tempdir().unwrap();
        fs::write(path.path().join("sandbox.json"), description).unwrap();
        fs::write(path.path().join("process.json"), process).unwrap();
        let folder = Folder::open(path.path()).unwrap().unwrap();
        assert_eq!(serde_json::json!(folder.description), description.parse::<Value>().unwrap());
        assert_eq!(
            serde_json::json!(Process::load(path.path())),
            process.parse::<Value>().unwrap()
        );
    }
}
