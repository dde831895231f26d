//! Taking a snapshot of a running sandbox, and replacing that sandbox with one from another snapshot.
//!
//! New commands wait during a save. In a rollback, commands in flight get a second to finish, and then all processes
//! end, even if only one directory is put back. A command that is sent meanwhile waits, and runs in the new state.

use std::sync::Arc;

use sandbox_domain::lifecycle::open;
use sandbox_domain::ports::{Access, Deferred, Engine};
use sandbox_domain::snapshot::catalogue::{PendingChange, SavedSnapshot, before_rollback};
use sandbox_domain::snapshot::origin::{OriginEvent, Undo};
use sandbox_domain::snapshot::{contents, restore};
use sandbox_domain::state::identity::Name;
use sandbox_domain::{ErrorKind, Notice, Result};
use sandbox_protocol::VERSION;

use super::restore::{Restore, concurrent_change};
use super::results::Snapshot;
use super::store::{self, Store};
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::guest::blocking::{BlockingRunner, blocking, freeze};
use crate::guest::errors::lost;
use crate::lifecycle::find;
use crate::lifecycle::open::{IfAbsent, Opening};
use crate::lifecycle::remove::release_root;
use crate::stack::boxed;
use crate::state::records;
use crate::working_copy::provide;

/// A task's running sandbox, with the right to change the task's snapshots.
pub struct SnapshotSession<'a> {
    pub(super) context: &'a Context,
    pub attachment: Attachment,
    pub engine: Arc<dyn Engine>,
    pub store: Arc<Store>,
    pub notices: Vec<Notice>,
    /// The snapshots whose images may no longer be needed when this ends.
    candidates: Vec<SavedSnapshot>,
}

/// What takes a sandbox's place.
enum Successor {
    Whole(Box<Restore>),
    OneDir(Box<Restore>, String),
    Itself,
}

impl<'a> SnapshotSession<'a> {
    /// Opens the sandbox and locks the task's store. `context` must have no relay, since the engine is needed too.
    pub async fn open(context: &'a Context, if_absent: IfAbsent) -> Result<Self> {
        contents::check_runtime(&find::engine_of_task(context).await?.traits())?;
        let opening = Opening::new(context, None, if_absent).with_or_without_shell();
        let (attachment, mut notices) = boxed(|| opening.needing_guest(VERSION).run()).await?;
        if let Some(dir) = attachment.record.metadata.copied_dir().filter(|_| attachment.has_shell)
        {
            // A copy that cannot be made must not stand in the way of a rollback.
            match provide::ensure_copy(context, &attachment, dir).await {
                Ok((_, more)) => notices.extend(more),
                Err(error) => {
                    tracing::debug!(error = ?error.kind(), "going on without the working copy")
                }
            }
        }
        attachment.log_identity();
        let engine = attachment.engine.clone().ok_or_else(concurrent_change)?;
        Self::with_store(context, attachment, engine, notices).await
    }

    /// As [`open`](Self::open), for a sandbox that a handle has open. Its snapshots go to the task of `context`.
    pub async fn of(context: &'a Context, attachment: Attachment) -> Result<Self> {
        let engine = attachment.reach_engine(context).await?;
        contents::check_runtime(&engine.traits())?;
        if attachment.guest_version < VERSION {
            return Err(open::outdated_guest(&attachment.record.metadata));
        }
        Self::with_store(context, attachment, engine, Vec::new()).await
    }

    async fn with_store(
        context: &'a Context,
        attachment: Attachment,
        engine: Arc<dyn Engine>,
        notices: Vec<Notice>,
    ) -> Result<Self> {
        let store = store::lock(context, Access::Change).await?;
        let catalogue = store.catalogue()?;
        if catalogue.unfinished.is_some() {
            return Err(concurrent_change());
        }
        Ok(Self { context, attachment, engine, store, notices, candidates: catalogue.snapshots })
    }

    /// Takes a snapshot, adds it to the catalogue, and closes.
    pub async fn save_as(mut self, name: Name, force: bool) -> Result<Snapshot> {
        let save = async {
            let mut catalogue = self.store.catalogue()?;
            catalogue.check_free(&name, force)?;
            let saved = self.take_snapshot(name).await?;
            catalogue.add(saved.clone());
            self.store.publish(&catalogue).map(|()| saved)
        };
        let (saved, context) = (Box::pin(save).await, self.context);
        let mut notices = self.close().await;
        let saved = saved?;
        notices.extend(contents::left_out(&saved.record.metadata));
        Ok(Snapshot::new(&saved, context.call.word(notices)))
    }

    /// Deletes all that was taken and not published, or that has been replaced. It gives the notices.
    pub async fn close(self) -> Vec<Notice> {
        store::sweep(self.context, &self.store, self.candidates).await;
        // Its image is not released while the store is locked. It stays if the sandbox was not replaced.
        drop(self.store);
        release_root(self.context, &*self.engine, &self.attachment.record.metadata).await;
        // The caller is being told, so a later one need not be. A loss stays due to each session.
        if self.attachment.record.metadata.name == self.context.identity.name() {
            records::update_state(self.context, |state| state.take_unseen());
        }
        self.notices
    }

    /// Freezes the sandbox and saves a snapshot, which is not in the catalogue yet.
    pub async fn take_snapshot(&mut self, name: Name) -> Result<SavedSnapshot> {
        contents::check_services(&self.attachment.record.metadata)?;
        let frozen = freeze(&self.attachment.link, false).await?;
        let (saved, sync) = self.capture(name).await?;
        self.attachment.checkpoint(&saved.id).await;
        drop(frozen);
        blocking(sync).await.map(|()| saved)
    }

    /// Replaces the sandbox. Unless `restore` says to discard it, the present is kept as `before-rollback`.
    pub async fn replace_with(&mut self, restore: Restore) -> Result<()> {
        self.replace(Successor::Whole(Box::new(restore))).await
    }

    /// Puts one directory back to how the snapshot of `restore` has it, and keeps all else.
    pub async fn replace_dir(&mut self, restore: Restore, dir: String) -> Result<()> {
        self.replace(Successor::OneDir(Box::new(restore), dir)).await
    }

    /// Replaces the sandbox with one that has all that it has, and the mounts of a new one.
    pub async fn replace_with_itself(&mut self) -> Result<()> {
        self.replace(Successor::Itself).await
    }

    /// The restore that brings `saved` back under the sandbox's own settings.
    pub fn restore_of(&self, saved: SavedSnapshot, event: OriginEvent, undo: Undo) -> Restore {
        let metadata = &self.attachment.record.metadata;
        Restore {
            store: self.store.clone(),
            choices: metadata.choices.clone(),
            predecessor: metadata.clone(),
            engine: self.engine.clone(),
            root_from: None,
            dir_from: None,
            saved,
            event,
            undo,
        }
    }

    async fn replace(&mut self, successor: Successor) -> Result<()> {
        let context = self.context;
        let is_rollback = matches!(&successor, Successor::Whole(it) if matches!(it.event, OriginEvent::RolledBack(_)));
        let advise = |error| if is_rollback { restore::suggest_discard(error) } else { error };
        let _frozen = freeze(&self.attachment.link, true).await?;
        let mut save = async || {
            let saved = boxed(|| self.save_undo_point()).await;
            saved.map_err(|error| advise(error.within("cannot save the present")))
        };
        let (mut restore, before) = match successor {
            Successor::Whole(restore) if restore.undo == Undo::Discarded => (*restore, None),
            Successor::Whole(restore) => (*restore, Some(save().await?)),
            Successor::OneDir(restore, dir) => {
                let present = save().await?;
                let dir_from = Some((dir, restore.saved.clone()));
                (Restore { saved: present.clone(), dir_from, ..*restore }, Some(present))
            }
            Successor::Itself => {
                let present = save().await?;
                (
                    self.restore_of(present.clone(), OriginEvent::Remounted, Undo::Unchanged),
                    Some(present),
                )
            }
        };
        let mut warning = None;
        if is_rollback && restore.has_lost_its_root().await? {
            warning = Some(restore.use_other_root(before.as_ref())?);
        } else if let Some(before) = &before
            && is_rollback
            && self.is_unchanged(before, &restore.saved).await?
        {
            restore.undo = Undo::Unchanged;
        }

        tracing::debug!(undo = ?restore.undo, "decided on an undo point");
        let task = find::lock_task(context).await?;
        let metadata = &self.attachment.record.metadata;
        let old = task.found.iter().find(|sandbox| sandbox.metadata == *metadata);
        let old = old
            .filter(|_| self.attachment.link.failure().is_none())
            .ok_or_else(concurrent_change)?;
        let mut catalogue = self.store.catalogue()?;
        catalogue.unfinished = Some(match before {
            Some(before) => PendingChange::Replacement(Box::new(before)),
            None => PendingChange::Discard {
                replaced: Box::new(self.attachment.record.clone()),
                snapshot: Box::new(restore.saved.clone()),
            },
        });
        let store = &self.store;
        let before_commit = || store.publish(&catalogue);
        let restored = boxed(|| restore.run(context, &task, Some(old), &before_commit)).await;
        let (successor, notices) = restored.map_err(|error| {
            let lacks_space = error.kind() == ErrorKind::LimitExceeded;
            if lacks_space && restore.undo != Undo::Discarded { advise(error) } else { error }
        })?;
        if warning.is_none() {
            successor.checkpoint(&restore.saved.id).await;
        }
        // The files of a restore from the present are those of a sandbox that may have lied about them.
        let is_of_the_present =
            restore.dir_from.is_some() || restore.event == OriginEvent::Remounted;
        catalogue.finish(&restore.saved.id, restore.undo);
        catalogue.base.take_if(|_| is_of_the_present);
        self.store.publish(&catalogue)?;
        self.notices.extend(notices.into_iter().chain(warning));
        Ok(())
    }

    async fn save_undo_point(&mut self) -> Result<SavedSnapshot> {
        let (saved, sync) = self.capture(before_rollback()).await?;
        blocking(sync).await.map(|()| saved)
    }

    /// Whether `present`, which has just been captured, has nothing that `snapshot` lacks.
    async fn is_unchanged(
        &self,
        present: &SavedSnapshot,
        snapshot: &SavedSnapshot,
    ) -> Result<bool> {
        let (store, ids) = (self.store.clone(), [present.id.clone(), snapshot.id.clone()]);
        Ok(present.trees == snapshot.trees
            && present.record.metadata.copied_dir() == snapshot.record.metadata.copied_dir()
            && blocking(move || store.have_the_same_files(&ids[0], &ids[1])).await?
            && (present.root.is_none() || self.attachment.root_is_as_at(&snapshot.id).await))
    }

    /// Saves the files and the root of a sandbox that is frozen. Also returns the step that syncs them to disk.
    async fn capture(&mut self, name: Name) -> Result<(SavedSnapshot, Deferred)> {
        let (context, id) = (self.context, self.context.host.token());
        let (root, volumes, base_size) = self.plan_root(&id).await?;
        let trees = contents::trees(&self.attachment.record.metadata, &volumes);
        let base = self.store.catalogue()?.base_for(&trees).map(|base| base.id.clone());
        let mut saved = SavedSnapshot {
            name,
            id,
            created: context.host.now(),
            size: 0,
            record: self.attachment.record.clone(),
            trees,
            root,
        };
        // Only a task's own sandbox has its copy's baseline in the task's directory. Any other's files are just files.
        if saved.record.metadata.name != context.identity.name() {
            saved.record.metadata.choices.given.copy_cwd = None;
        }
        self.candidates.push(saved.clone());

        let (link, store, snapshot) = (&self.attachment.link, self.store.clone(), saved.clone());
        let copy = provide::store(context);
        let runner = BlockingRunner::new(context, link, "saving the sandbox's files");
        let files = runner.run(move |guest| {
            if snapshot.record.metadata.copied_dir().is_some() {
                store.save_baseline(&snapshot.id, &copy)?;
            }
            store.capture(&snapshot.id, &snapshot.trees, base.as_deref(), guest)
        });
        let (captured, size) = tokio::join!(files, self.save_root(&saved));
        let (size_of_files, sync) = captured?;
        saved.size = size_of_files + size?.saturating_sub(base_size);
        // With the link, the freeze would have ended too.
        link.failure().map_or(Ok((saved, sync)), |failure| Err(lost(failure)))
    }
}
