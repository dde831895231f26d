//! Making sure that a sandbox has its copy of the user's directory, before anything runs in it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandbox_copy::{Baseline, Inside, Source, Ways};
use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::mounts::host_paths::{PathKind, PathUse};
use sandbox_domain::ports::Lock;
use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::working_copy::marker::{self, CopyMarker, CopyStep};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_protocol::talk::Guest;

use crate::context::Context;
use crate::guest::blocking::BlockingRunner;
use crate::guest::connect::{Attachment, WorkingCopy};
use crate::guest::errors::host_error;
use crate::mounts::paths;
use crate::state::lock::lock_for_copy;
use crate::state::records::unless_disk_is_full;

pub struct Copier<'a>(pub &'a Context);

impl Copier<'_> {
    /// Gives the copy that this boot has from now on, and what the caller must be told.
    pub async fn provide(
        self,
        attachment: &Attachment,
        dir: &Path,
    ) -> Result<(WorkingCopy, Vec<Notice>)> {
        let metadata = attachment.record.metadata.clone();
        let mut wanted = CopyMarker {
            dir: dir.into(),
            incarnation: metadata.incarnation.clone(),
            boot: attachment.seen.boot.clone(),
            is_whole: true,
            git_dirs: Vec::new(),
        };
        let is_stored = !metadata.private || metadata.effective().persistent;
        if is_stored
            && self.marker()?.is_some_and(|last| last.is_of_the_same_copy_and_boot(&wanted))
        {
            return Ok((WorkingCopy::Stored, Vec::new()));
        }
        let turn = if is_stored { Some(self.take_turn().await?) } else { None };
        let context = self.0.clone();
        let runner = BlockingRunner::new(
            &attachment.link,
            &self.0.call.progress,
            &format!("copying {}", dir.display()),
        );
        let copy = move |guest: &dyn Guest| {
            let (_slot, copier, inside) =
                (turn, Copier(&context), Inside { guest, dir: WORKSPACE });
            if is_stored {
                return Ok((
                    WorkingCopy::Stored,
                    copier.bring_up_to_date(&metadata, wanted, &inside)?,
                ));
            }
            let mut baseline = Baseline::temporary()?;
            let notices = copier.copy(&metadata, &mut wanted, &mut baseline, &inside)?;
            Ok((WorkingCopy::Temporary(wanted, Arc::new(Mutex::new(baseline))), notices))
        };
        runner.run(copy).await
    }

    fn bring_up_to_date(
        &self,
        metadata: &CreationMetadata,
        mut wanted: CopyMarker,
        inside: &Inside<'_>,
    ) -> Result<Vec<Notice>> {
        let (last, mounted) =
            (self.marker()?, marker::mounts_inside(&metadata.effective(), WORKSPACE));
        let mut names = inside.names()?;
        names.retain(|name| {
            mounted.iter().all(|mount| mount.names().next() != Some(name.as_bytes()))
        });
        let was_asked_for = self.0.choices.given.has("copy_cwd");
        match wanted.step(last.as_ref(), names.is_empty(), was_asked_for)? {
            CopyStep::UseAsItIs => return Ok(Vec::new()),
            CopyStep::Keep => {
                wanted.git_dirs = last.map(|last| last.git_dirs).unwrap_or_default();
                return unless_disk_is_full(self.save_marker(&wanted)).map(|()| Vec::new());
            }
            CopyStep::ClearAndCopy => names.iter().try_for_each(|name| inside.remove(name))?,
            CopyStep::Copy => {}
        }
        self.0.host.make_durable_dir(&self.store())?;
        self.save_marker(&CopyMarker { is_whole: false, ..wanted.clone() })?;
        let mut notices =
            self.copy(metadata, &mut wanted, &mut Baseline::create(&self.store())?, inside)?;
        notices
            .extend(last.filter(|last| last.is_whole).map(|_| marker::copied_again(&wanted.dir)));
        self.save_marker(&wanted).map(|()| notices)
    }

    fn copy(
        &self,
        metadata: &CreationMetadata,
        marker: &mut CopyMarker,
        baseline: &mut Baseline,
        inside: &Inside<'_>,
    ) -> Result<Vec<Notice>> {
        let include = metadata.effective().copy_include;
        let (notices, git_dirs) = self.with_source(metadata, marker, |source| {
            sandbox_copy::send(source, &include, baseline, inside)
        })?;
        marker.git_dirs =
            git_dirs.iter().map(|path| String::from_utf8_lossy(path.as_bytes()).into()).collect();
        Ok(notices)
    }

    /// Does `work` on the directory that `marker` names.
    pub fn with_source<T>(
        &self,
        metadata: &CreationMetadata,
        marker: &CopyMarker,
        work: impl FnOnce(&Source<'_>) -> Result<T>,
    ) -> Result<T> {
        let Context { call, host, .. } = self.0;
        let dir = self.resolve(&marker.dir)?;
        if host.trace(&dir)?.kind() != Some(PathKind::Directory) {
            let message = format!(
                "the directory {}, which the workspace is a copy of, is gone",
                marker.dir.display()
            );
            return Err(Error::new(
                ErrorKind::NotFound,
                message,
                "put it back, or use another task",
            ));
        }
        let mut source =
            Source { dir: &dir, protected: Vec::new(), caller: &call.caller, ways: self };
        let settings = call.guarded.files.iter().chain(&call.guarded.env_files);
        let settings = settings.chain(&metadata.choices.file).map(PathBuf::as_path);
        for path in settings.chain([host.state_dir()]) {
            source.protected.extend(source.inner(&host.trace(path)?.real));
        }
        source.protected.extend(marker.git_dirs.iter().cloned().filter_map(InnerPath::new));
        source.protected.extend(marker::mounts_inside(&metadata.effective(), WORKSPACE));
        work(&source)
    }

    pub fn store(&self) -> PathBuf {
        marker::store_of(self.0.host.state_dir(), &self.0.identity.name())
    }

    pub fn marker(&self) -> Result<Option<CopyMarker>> {
        marker_in(&self.store())
    }

    fn save_marker(&self, marker: &CopyMarker) -> Result<()> {
        let path = self.store().join(marker::MARKER);
        sandbox_fs::replace(&path, &marker.encode(), true)
            .map_err(|error| host_error(path.display(), error))
    }

    /// For all that reads or changes the stored baseline. Whoever has it gives up if its guest stalls.
    pub async fn take_turn(&self) -> Result<Lock> {
        let name = format!("{}.baseline", self.0.identity.name());
        lock_for_copy(self.0, &name, "the task's copy").await
    }
}

pub fn marker_in(store: &Path) -> Result<Option<CopyMarker>> {
    let path = store.join(marker::MARKER);
    match std::fs::read(&path) {
        Ok(bytes) => CopyMarker::decode(&bytes),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(host_error(path.display(), error)),
    }
}

impl Ways for Copier<'_> {
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        Ok(paths::vet(self.0, path, PathUse::Mount)?.as_path().into())
    }

    fn could_be_written(&self, path: &Path) -> Result<bool> {
        Ok(!self.0.host.times_of_change(path)?.is_empty())
    }

    fn note_writable(&self, dir: &Path) -> Result<()> {
        self.0.host.note_writable(dir)
    }
}
