//! What the host remembers of one provider's boxes.
//!
//! ```text
//! NAME.json         a box; written once, under the name that is the lock on creating it
//! ID/guest/         its /.sandbox; the host reads only the guest there
//! ID/…              the provider's own files
//! ID.started        there from its first start
//! ID.stopped        there from when it was first seen not to run
//! ```

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use sandbox_domain::plan::Plan;
use sandbox_domain::ports::GuestFiles;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::state::versioned::newer;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_fs::{AtomicFile, Directory, Durability, ReadOnlyDirs, unless_absent, write_program};
use serde::{Deserialize, Serialize};

use crate::spec::{GUEST_PART, Spec, StoredSpec};

const FORMAT: u64 = 1;

/// The content of `NAME.json`.
#[derive(Serialize, Deserialize)]
struct Document {
    format: u64,
    labels: Labels,
    created: u64,
    terms: StoredSpec,
}

/// The directory of one provider's boxes.
pub struct Boxes(pub PathBuf);

pub struct StoredBox {
    pub name: String,
    pub labels: Labels,
    pub created: u64,
    pub spec: Spec,
}

fn millis(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64)
}

fn failed(path: &Path, error: io::Error) -> Error {
    let message = format!("cannot use {}: {error}", path.display());
    Error::new(ErrorKind::Io, message, "check that `state_dir` is yours").caused_by(error)
}

impl Boxes {
    fn document(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }

    /// Stores a box, and gives its id. `None` if its name is taken. The document comes first, so that a crash leaves nothing unlisted.
    pub fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Option<String>> {
        let id = &plan.metadata.incarnation;
        let path = self.document(&plan.name);
        let dir = self.0.join(id);
        let document = Document {
            format: FORMAT,
            labels: plan.labels.clone(),
            created: millis(SystemTime::now()),
            terms: StoredSpec::of(plan, &dir)?,
        };
        let claim = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let boxes = Directory::locate_trusted(&self.0)?;
            let mut draft = AtomicFile::create(&boxes)?;
            draft.file.write_all(&serde_json::to_vec(&document)?)?;
            draft.commit_new(path.file_name().unwrap_or_default(), Durability::Synced)
        };
        match claim() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            claimed => claimed.map_err(|error| failed(&path, error))?,
        }
        write_guest_files(&dir.join(GUEST_PART), guest).map_err(|error| failed(&dir, error))?;
        Ok(Some(id.clone()))
    }

    pub fn all(&self) -> Result<Vec<StoredBox>> {
        let entries = unless_absent(fs::read_dir(&self.0));
        let mut all = Vec::new();
        for entry in entries.map_err(|error| failed(&self.0, error))?.into_iter().flatten() {
            let file = entry.map_err(|error| failed(&self.0, error))?.file_name();
            if let Some(name) = file.to_str().and_then(|file| file.strip_suffix(".json"))
                && let Some(stored) = self.named(name)?
            {
                all.push(stored);
            }
        }
        Ok(all)
    }

    pub fn named(&self, name: &str) -> Result<Option<StoredBox>> {
        let path = self.document(name);
        let bytes = unless_absent(fs::read(&path)).map_err(|error| failed(&path, error))?;
        let Some(bytes) = bytes else { return Ok(None) };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if let Some(format) = json["format"].as_u64().filter(|format| *format > FORMAT) {
            return Err(newer(&path.display().to_string(), &format.to_string()));
        }
        let Document { labels, created, terms, .. } =
            serde_json::from_value(json).map_err(|error| {
                let message = format!("{} is damaged: {error}", path.display());
                let hint = "end that box by the runtime's own means, and delete the file";
                Error::new(ErrorKind::Corrupt, message, hint)
            })?;
        let spec = Spec::new(self.0.join(&terms.id), terms);
        Ok(Some(StoredBox { name: name.into(), labels, created, spec }))
    }

    pub fn with_id(&self, id: &str) -> Result<Option<StoredBox>> {
        Ok(self.all()?.into_iter().find(|stored| stored.spec.id() == id))
    }

    pub fn rename(&self, stored: &StoredBox, name: &str) -> Result<()> {
        let path = self.document(&stored.name);
        fs::rename(&path, self.document(name)).map_err(|error| failed(&path, error))
    }

    /// Deletes a box's files. The document goes last, so that a removal that is cut off can be done again.
    pub fn remove(&self, stored: &StoredBox) -> Result<()> {
        let dir = &stored.spec.dir;
        let paths = [dir.clone(), stored.started(), stored.stopped(), self.document(&stored.name)];
        for path in paths {
            sandbox_fs::remove_all(&path, ReadOnlyDirs::Unlock)
                .map_err(|error| failed(&path, error))?;
        }
        Ok(())
    }
}

fn write_guest_files(dir: &Path, guest: &GuestFiles) -> io::Result<()> {
    for (part, mode) in [("", 0o755), ("run", 0o755), ("homes", 0o755), ("state", 0o1777)] {
        fs::create_dir_all(dir.join(part))?;
        fs::set_permissions(dir.join(part), Permissions::from_mode(mode))?;
    }
    write_program(&dir.join("guest"), &guest.program)?;
    fs::write(dir.join("boot.json"), &guest.boot)?;
    fs::set_permissions(dir.join("boot.json"), Permissions::from_mode(0o644))
}

impl StoredBox {
    fn started(&self) -> PathBuf {
        self.spec.dir.with_extension("started")
    }

    fn stopped(&self) -> PathBuf {
        self.spec.dir.with_extension("stopped")
    }

    /// Makes `program` its guest, unless it is already. After a failure, as on a full disk, it keeps the one that it has.
    pub fn update_guest(&self, program: &[u8]) {
        let dir = self.spec.dir.join(GUEST_PART);
        // A provider may have failed to make it read-only, so it may be a link, a pipe or huge by now.
        let read = || {
            let mut installed = Vec::new();
            let file = Directory::locate_trusted(&dir)?.file("guest".as_ref())?;
            file.take(program.len() as u64 + 1).read_to_end(&mut installed).map(|_| installed)
        };
        if read().is_ok_and(|installed| installed == program) {
            return;
        }
        let id = self.spec.id();
        match write_program(&dir.join("guest"), program) {
            Ok(()) => tracing::debug!(id, "updated the guest"),
            Err(error) => tracing::info!(id, %error, "the sandbox keeps its old guest"),
        }
    }

    pub fn has_run(&self) -> Result<bool> {
        self.started().try_exists().map_err(|error| failed(&self.started(), error))
    }

    pub fn record_start(&self) -> Result<()> {
        let note = || {
            unless_absent(fs::remove_file(self.stopped()))?;
            fs::write(self.started(), "")
        };
        note().map_err(|error| failed(&self.started(), error))
    }

    /// When it stopped. No daemon sees a box end, so it counts as stopped from when that was first noticed.
    pub fn stop_time(&self) -> Option<u64> {
        let file = File::options().create(true).append(true).open(self.stopped()).ok()?;
        file.metadata().and_then(|file| file.modified()).ok().map(millis)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    use runtime_fake::samples;
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_name_is_taken_once_and_a_removal_leaves_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let boxes = Boxes(dir.path().into());
        let mut plan = samples::plain(&crate::adapter::traits(&[])).unwrap();
        let guest = GuestFiles { program: b"program".into(), boot: String::new() };
        let id = boxes.create(&plan, &guest).unwrap().unwrap();
        plan.metadata.incarnation = "0123456789ab".into();
        assert_eq!(boxes.create(&plan, &guest).unwrap(), None);
        let stored = boxes.with_id(&id).unwrap().unwrap();
        stored.record_start().unwrap();
        assert!(stored.has_run().unwrap() && stored.stop_time().is_some());
        boxes.remove(&stored).unwrap();
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn an_update_replaces_the_guest_and_follows_no_link() {
        let dir = tempfile::tempdir().unwrap();
        let boxes = Boxes(dir.path().into());
        let plan = samples::plain(&crate::adapter::traits(&[])).unwrap();
        let guest = GuestFiles { program: b"old".into(), boot: String::new() };
        let stored =
            boxes.with_id(&boxes.create(&plan, &guest).unwrap().unwrap()).unwrap().unwrap();
        let path = stored.spec.dir.join("guest/guest");
        stored.update_guest(b"new");
        assert_eq!(fs::read(&path).unwrap(), b"new");

        let outside = dir.path().join("outside");
        fs::rename(&path, &outside).unwrap();
        std::os::unix::fs::symlink(&outside, &path).unwrap();
        stored.update_guest(b"newer");
        assert_eq!(fs::read(&path).unwrap(), b"newer");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o7777, 0o755);
        assert_eq!(fs::read(&outside).unwrap(), b"new");
    }

    #[test]
    fn a_guest_can_be_run_at_once_though_another_thread_starts_programs() {
        let dir = tempfile::tempdir().unwrap();
        let script = [b"#!/bin/sh\nexit 0\n".as_slice(), &vec![b'#'; 4 << 20]].concat();
        let guest = GuestFiles { program: script.into(), boot: String::new() };
        let is_done = AtomicBool::new(false);
        let start_slowly = || {
            while !is_done.load(Ordering::Relaxed) {
                let mut command = Command::new("true");
                let pause = || {
                    std::thread::sleep(Duration::from_millis(5));
                    Ok(())
                };
                // SAFETY: the child only sleeps before its exec.
                unsafe { command.pre_exec(pause) }.status().unwrap();
            }
        };
        let run = |round: u32| {
            let dir = dir.path().join(round.to_string());
            write_guest_files(&dir, &guest)?;
            Command::new(dir.join("guest")).status().map(drop)
        };
        let ran = std::thread::scope(|scope| {
            scope.spawn(start_slowly);
            let ran = (0..30).try_for_each(run);
            is_done.store(true, Ordering::Relaxed);
            ran
        });
        ran.unwrap();
    }

    #[test]
    fn a_box_of_format_1_is_read_whole_and_a_newer_one_is_refused() {
        let (dir, sample) = (tempfile::tempdir().unwrap(), include_str!("../tests/v1/box.json"));
        fs::write(dir.path().join("old.json"), sample).unwrap();
        fs::write(dir.path().join("new.json"), r#"{"format": 2}"#).unwrap();
        let boxes = Boxes(dir.path().into());
        let StoredBox { labels, created, spec, .. } = boxes.named("old").unwrap().unwrap();
        let document = Document { format: FORMAT, labels, created, terms: spec.terms };
        assert_eq!(json!(document), sample.parse::<Value>().unwrap());
        let refusal = boxes.named("new").err().unwrap();
        assert_eq!(refusal.kind(), ErrorKind::Unsupported);
    }
}
