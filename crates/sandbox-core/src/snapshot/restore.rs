//! Making a sandbox that starts from a snapshot.
//!
//! It is always a new one, whose guest no command has touched. The task's old one goes only once the
//! new one has room for all its files.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sandbox_domain::lifecycle::open::may_overlap;
use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::ports::{Access, Deferred, Engine, WhichBaseline};
use sandbox_domain::settings::Choices;
use sandbox_domain::snapshot::catalogue::SavedSnapshot;
use sandbox_domain::snapshot::origin::{OriginEvent, Overlay, SnapshotOrigin, Undo};
use sandbox_domain::snapshot::overlay::unpacked_dirs;
use sandbox_domain::snapshot::restore;
use sandbox_domain::state::identity::Name;
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox};
use sandbox_domain::working_copy::marker::CopyMarker;
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_protocol::snapshots::SHELL_STATE;

use super::store::{self, Store};
use crate::context::Context;
use crate::guest::attachment::{Attachment, WorkingCopy};
use crate::guest::blocking::{BlockingRunner, blocking};
use crate::lifecycle::create::{self, NewSandbox};
use crate::lifecycle::plan::{self, Prepared};
use crate::lifecycle::replace::Successor;
use crate::runtime::select;
use crate::stack::boxed;
use crate::state::locked_task::LockedTask;
use crate::state::notices::OpenNotices;
use crate::state::records;
use crate::working_copy::provide;

/// A snapshot, and how the sandbox that starts from it is to be made.
#[derive(Clone)]
pub struct Restore {
    pub store: Arc<Store>,
    pub saved: SavedSnapshot,
    /// The id of another snapshot, if the root in `saved` is that one's.
    pub root_from: Option<String>,
    /// A directory that comes from another snapshot than all the rest.
    pub dir_from: Option<(String, SavedSnapshot)>,
    pub event: OriginEvent,
    pub undo: Undo,
    pub choices: Choices,
    /// The sandbox that those choices are inherited from.
    pub predecessor: CreationMetadata,
    pub engine: Arc<dyn Engine>,
}

impl Restore {
    /// Describes a fork of the caller's task, which gets the task's present settings or else the snapshot's.
    pub async fn for_fork(
        context: &Context,
        store: Arc<Store>,
        saved: SavedSnapshot,
    ) -> Result<Self> {
        let is_of_the_task = saved.record.metadata.name == context.identity.name();
        let record = records::load_local(context)
            .await?
            .filter(|_| is_of_the_task)
            .unwrap_or_else(|| saved.record.clone());
        let choices =
            restore::for_fork(&context.choices, &record.metadata.choices, context.call.private)?;
        restore::check_settings(&saved, &choices)?;
        let engine =
            if choices.given.runtime.is_some_and(|runtime| runtime != record.metadata.runtime) {
                select::engine_for_new(context, &choices.given, Some(&record.metadata)).await?
            } else {
                select::recorded_engine(context, &record).await?
            };
        Ok(Self {
            store,
            saved,
            root_from: None,
            dir_from: None,
            event: OriginEvent::Forked(context.identity.task.as_str().into()),
            undo: Undo::Saved,
            choices,
            predecessor: record.metadata,
            engine,
        })
    }

    /// Whether the snapshot has a root, and its engine no longer has that image.
    pub async fn has_lost_its_root(&self) -> Result<bool> {
        let (Some(root), Some(images)) = (&self.saved.root, self.engine.images()) else {
            return Ok(false);
        };
        match images.describe(&root.image).await {
            Err(error) if error.kind() == ErrorKind::ImageUnavailable => Ok(true),
            found => found.map(|_| false),
        }
    }

    /// Puts the root of `present`, or else the user's image, in the place of a root that is lost. Gives the warning.
    pub fn use_other_root(&mut self, present: Option<&SavedSnapshot>) -> Result<Notice> {
        let warning = restore::without_its_root(&self.saved, present.is_some())?;
        self.saved.root = present.and_then(|present| present.root.clone());
        self.root_from = present.map(|present| present.id.clone());
        Ok(warning)
    }

    /// As `for_fork`, from the snapshot of this name.
    pub async fn for_fork_from(context: &Context, name: &Name) -> Result<Self> {
        let source = &store::source_of(context);
        store::catalogue(source)?.named(name)?;
        let store = store::lock(source, Access::Read).await?;
        let saved = store.catalogue()?.named(name)?.clone();
        Self::for_fork(context, store, saved).await
    }

    /// Creates a private sandbox from the snapshot, with the snapshot's working copy.
    pub async fn run_private(&self, context: &Context) -> Result<(NewSandbox, Attachment)> {
        let overlay = boxed(|| self.unpacked(context)).await;
        let prepared = self.prepare(context, overlay).await?;
        let (created, mut attachment) = self.create(context, prepared).await?;
        let store = self.store.baseline_of(&self.saved.id);
        let copy = || {
            // One of an earlier boot may be that of a workspace which was lost.
            let fits = |marker: &CopyMarker| {
                marker.is_whole && self.saved.record.boot.as_ref() == Some(&marker.boot)
            };
            let Some(marker) = context.copies.load_marker(&store)?.filter(fits) else {
                return Ok(None);
            };
            let baseline = context.copies.baseline(WhichBaseline::Borrowed(&store))?;
            Ok(Some(WorkingCopy::Temporary(marker, Arc::new(Mutex::new(baseline)))))
        };
        match copy() {
            Ok(copy) => attachment.copy = copy,
            Err(error) => {
                created.discard().await;
                return Err(error);
            }
        }
        Ok((created, attachment))
    }

    /// Creates the task's sandbox from the snapshot, and records it. `before_commit` is called before the first irreversible step.
    pub async fn run(
        &self,
        context: &Context,
        task: &LockedTask,
        old: Option<&ManagedSandbox>,
        before_commit: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<(Attachment, Vec<Notice>)> {
        let prepared = boxed(|| self.prepare(context, None)).await?;
        let has_begun = AtomicBool::new(false);
        let before_commit = || {
            has_begun.store(true, Relaxed);
            before_commit()
        };
        let restored = async {
            let (created, attachment) = match old {
                Some(old) => {
                    boxed(|| self.replace(context, task, old, prepared, &before_commit)).await?
                }
                None => {
                    before_commit()?;
                    // Should we die from here on, this says on which engine to look.
                    let pending = records::without_boot(&prepared.plan.metadata, &*prepared.engine);
                    records::save_local(context, &task.lock, Some(&pending)).await?;
                    boxed(|| self.create(context, prepared)).await?
                }
            };
            let id = self.source_of_workspace().id.clone();
            let (store, to) = (self.store.clone(), provide::store(context));
            blocking(move || store.restore_baseline(&id, &to)).await?;
            let mut open_notices = OpenNotices::default();
            open_notices.add_start(&created.mounts);
            open_notices.record(context, task, old, &attachment).await?;
            let notices = open_notices.for_caller(context, None, &attachment);
            Ok::<_, Error>((attachment, notices))
        };
        let restored = restored.await;
        restored
            .map_err(|error| if has_begun.load(Relaxed) { error.after_a_change() } else { error })
    }

    /// The snapshot whose workspace the sandbox gets, and with that its baseline.
    fn source_of_workspace(&self) -> &SavedSnapshot {
        self.dir_from
            .as_ref()
            .filter(|(dir, _)| dir == WORKSPACE)
            .map_or(&self.saved, |(_, saved)| saved)
    }

    pub(super) async fn prepare(
        &self,
        context: &Context,
        overlay: Option<Overlay>,
    ) -> Result<Prepared> {
        let Restore { saved, event, choices, predecessor, engine, .. } = self;
        let origin = SnapshotOrigin {
            event: event.clone(),
            root: saved.root.clone(),
            undo: self.undo,
            snapshot: context.call.private.then(|| saved.id.clone()),
            overlay,
        };
        let (engine, choices) =
            (engine.clone(), restore::settings_for(self.source_of_workspace(), choices));
        let prepared =
            plan::prepare_from_snapshot(context, engine, choices, predecessor, origin).await?;
        restore::check_plan(saved, &prepared.plan).map(|()| prepared)
    }

    pub(super) async fn create(
        &self,
        context: &Context,
        prepared: Prepared,
    ) -> Result<(NewSandbox, Attachment)> {
        let mut created = boxed(|| create::new_sandbox(context, prepared))
            .await?
            .ok_or_else(concurrent_change)?;
        let attachment = boxed(|| create::first_start(context, &mut created))
            .await?
            .ok_or_else(concurrent_change)?;
        if let Err(error) = async { self.stage(context, &attachment).await?.commit().await }.await {
            created.stop_and_discard(&attachment).await;
            return Err(error);
        }
        Ok((created, attachment))
    }

    async fn replace(
        &self,
        context: &Context,
        task: &LockedTask,
        old: &ManagedSandbox,
        prepared: Prepared,
        before_commit: &(dyn Fn() -> Result<()> + Sync),
    ) -> Result<(NewSandbox, Attachment)> {
        let overlaps = may_overlap(&prepared.plan, &prepared.engine.traits());
        if !overlaps {
            before_commit()?;
        }
        let successor = boxed(|| Successor::begin(context, task, old, prepared))
            .await?
            .ok_or_else(concurrent_change)?;
        let mut staged = self.stage(context, &successor.attachment).await;
        if overlaps {
            staged = staged.and_then(|staged| before_commit().map(|()| staged));
        }
        let staged = match staged {
            Ok(staged) => staged,
            Err(error) => {
                successor.created.stop_and_discard(&successor.attachment).await;
                return Err(error);
            }
        };
        let committed = boxed(|| successor.commit()).await?.ok_or_else(concurrent_change)?;
        staged.commit().await.map(|()| committed)
    }

    /// Sends the snapshot's files to the sandbox, where they wait to be committed.
    async fn stage(&self, context: &Context, attachment: &Attachment) -> Result<StagedFiles> {
        let (store, saved) = (self.store.clone(), self.saved.clone());
        let mut mounted = restore::mounted_trees(&saved, &attachment.record.metadata);
        mounted.extend(self.dir_from.iter().map(|(dir, _)| dir.clone()));
        mounted.extend_from_slice(unpacked_dirs(&attachment.record.metadata));
        let runner =
            BlockingRunner::new(context, &attachment.link, "putting back the snapshot's files");
        if saved.root.is_some() {
            let store = store.clone();
            let id = self.root_from.as_ref().unwrap_or(&saved.id).clone();
            runner.run(move |guest| store.restore_root_attributes(&id, guest)).await?;
        }
        let dir_from = self.dir_from.clone();
        let stage = move |guest: &_| {
            let mut staged = vec![store.stage(&saved.id, &saved.trees, &mounted, guest)?];
            if let Some((dir, other)) = dir_from {
                let rest = other.trees.iter().filter(|tree| **tree != dir).cloned();
                let skipped: Vec<_> = rest.chain([SHELL_STATE.into()]).collect();
                staged.push(store.stage(&other.id, &other.trees, &skipped, guest)?);
            }
            Ok(Box::new(move || staged.into_iter().try_for_each(|commit| commit())) as Deferred)
        };
        let staged = runner.run(stage).await?;
        Ok(StagedFiles { commit: staged, _runner: runner })
    }
}

/// Files that are ready in a sandbox, and not yet in their places.
struct StagedFiles {
    commit: Deferred,
    _runner: BlockingRunner,
}

impl StagedFiles {
    async fn commit(self) -> Result<()> {
        blocking(self.commit).await
    }
}

pub fn concurrent_change() -> Error {
    let message = "something else changed the sandbox, or a directory that it mounts, just now";
    Error::new(ErrorKind::StartFailed, message, "try again")
}
