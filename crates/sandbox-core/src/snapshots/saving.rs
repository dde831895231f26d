//! Taking a snapshot of a running sandbox, and replacing that sandbox with one from another snapshot.

use std::sync::Arc;

use sandbox_domain::identity::Name;
use sandbox_domain::ports::Engine;
use sandbox_domain::snapshots::catalogue::{Saved, Unfinished, before_rollback};
use sandbox_domain::snapshots::holding;
use sandbox_domain::{Notice, Result};
use sandbox_protocol::{Channel, Feature};
use sandbox_snapshots::{Access, Captured, Store};

use crate::context::Context;
use crate::lifecycle::attach::Attachment;
use crate::lifecycle::copying::Copier;
use crate::lifecycle::errands::{Errands, blocking, freeze, lost};
use crate::lifecycle::finding::Finder;
use crate::lifecycle::opening::{IfAbsent, Opening};
use crate::lifecycle::recording::Recorder;
use crate::lifecycle::removing::release_root;
use crate::lifecycle::restoring::{Restorer, Start, disturbed};
use crate::lifecycle::shelf::Shelf;
use crate::stack::boxed;

/// A task's running sandbox, with the right to change the task's snapshots.
pub struct Subject<'a> {
    pub(super) context: &'a Context,
    pub attachment: Attachment,
    pub engine: Arc<dyn Engine>,
    pub store: Arc<Store>,
    pub notices: Vec<Notice>,
    /// Those whose images may no longer be needed when this ends.
    candidates: Vec<Saved>,
}

impl<'a> Subject<'a> {
    /// `context` has no shortcut, since the engine is needed too.
    pub async fn open(context: &'a Context, if_absent: IfAbsent) -> Result<Self> {
        holding::check_runtime(&Finder(context).engine_of_task().await?.traits())?;
        let (attachment, mut notices) =
            boxed(|| Opening::new(context, None, if_absent).with_or_without_shell().run()).await?;
        attachment.require(Feature::Snapshots, "take a snapshot")?;
        if let Some(folder) =
            attachment.record.stamp.copied_folder().filter(|_| attachment.has_shell)
        {
            // A copy that cannot be made must not stand in the way of a rollback.
            let provided = Copier(context).provide(&attachment, folder).await;
            notices.extend(provided.map(|(_, told)| told).unwrap_or_default());
        }
        let engine = attachment.engine.clone().ok_or_else(disturbed)?;
        let store = Shelf::of(context).lock(Access::Change).await?;
        let catalogue = store.catalogue()?;
        if catalogue.unfinished.is_some() {
            return Err(disturbed());
        }
        Ok(Self { context, attachment, engine, store, notices, candidates: catalogue.snapshots })
    }

    /// Deletes all that was taken and not published, or that has been replaced. It gives the notices.
    pub async fn close(self) -> Vec<Notice> {
        Shelf::of(self.context).sweep(&self.store, self.candidates).await;
        // The caller is being told, so a later one need not be. A loss stays due to each session.
        Recorder(self.context).amend(|state| state.take_unseen());
        self.notices
    }

    /// It is not in the catalogue yet.
    pub async fn take(&mut self, name: Name) -> Result<Saved> {
        let (saved, captured, frozen) = self.freeze_and_take(name).await?;
        drop(frozen);
        self.make_lasting(captured).await.map(|()| saved)
    }

    /// The sandbox as it is now is kept as `before-rollback`.
    pub async fn replace_with(&mut self, start: &Start) -> Result<()> {
        let context = self.context;
        let (before, captured, _frozen) = self.freeze_and_take(before_rollback()).await?;
        self.make_lasting(captured).await?;
        let (lock, scene) = Finder(context).lock_and_survey().await?;
        let stamp = &self.attachment.record.stamp;
        let old = scene
            .found
            .iter()
            .find(|known| known.stamp == *stamp && self.attachment.link.failure().is_none());
        let old = old.ok_or_else(disturbed)?;
        let mut catalogue = self.store.catalogue()?;
        catalogue.unfinished = Some(Unfinished::Replacement(Box::new(before)));
        let (restorer, store) = (Restorer { context, start }, &self.store);
        let no_return = || store.publish(&catalogue);
        let (_, notices) =
            boxed(|| restorer.long_lived(&lock, &scene, Some(old), &no_return)).await?;
        catalogue.finish(&start.saved.id);
        self.store.publish(&catalogue)?;
        self.notices.extend(notices);
        release_root(context, &*self.engine, stamp).await;
        Ok(())
    }

    async fn make_lasting(&self, captured: Captured) -> Result<()> {
        let store = self.store.clone();
        blocking(move || store.make_lasting(&captured)).await
    }

    /// The sandbox stays frozen for as long as the channel is held.
    async fn freeze_and_take(&mut self, name: Name) -> Result<(Saved, Captured, Channel)> {
        let (context, id) = (self.context, self.context.host.token());
        let (root, volumes, base_size) = self.root_to_be(&id).await?;
        let trees = holding::trees(&self.attachment.record.stamp, &volumes);
        let base = self.store.catalogue()?.base_for(&trees).map(|base| base.id.clone());
        let name_is_for_undo = name == before_rollback();
        let mut saved = Saved {
            name,
            id,
            created: context.host.now(),
            size: 0,
            record: self.attachment.record.clone(),
            trees,
            root,
        };
        self.candidates.push(saved.clone());

        let (link, store, of_files) = (&self.attachment.link, self.store.clone(), saved.clone());
        let (frozen, copy) = (freeze(link, name_is_for_undo).await?, Copier(context).store());
        let errands = Errands::new(link, &context.call.progress, "saving the sandbox's files");
        let files = errands.run(move |guest| {
            if of_files.record.stamp.copied_folder().is_some() {
                store.keep_baseline(&of_files.id, &copy)?;
            }
            store.capture(&of_files.id, &of_files.trees, base.as_deref(), guest)
        });
        let (captured, size) = tokio::join!(files, self.save_root(saved.root.as_ref()));
        let captured = captured?;
        saved.size = captured.size + size?.saturating_sub(base_size);
        // With the link, the freeze would have ended too.
        link.failure().map_or(Ok((saved, captured, frozen)), |failure| Err(lost(failure)))
    }
}
