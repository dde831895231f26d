//! The steps for a sandbox that is not there yet: a private one, a task's first, or a successor.

use std::sync::Arc;

use sandbox_domain::lifecycle::drift;
use sandbox_domain::lifecycle::losses::{self, RestartCause};
use sandbox_domain::lifecycle::open::{self, OpenStep};
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::selection;
use sandbox_domain::settings::{Choices, Given};
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox};
use sandbox_domain::{Error, Result};

use super::{Attempt, IfAbsent, Opening};
use crate::admin::status::moved_tag;
use crate::guest::attachment::Attachment;
use crate::lifecycle::create::{self, NewSandbox};
use crate::lifecycle::find;
use crate::lifecycle::plan::{self, ImageToPull, Preparation, Prepared};
use crate::lifecycle::replace::Successor;
use crate::lifecycle::start::StartOutcome;
use crate::mounts::paths;
use crate::network::rule_store;
use crate::runtime::select;
use crate::snapshot::recover::lock_recovered_task;
use crate::snapshot::restore::Restore;
use crate::snapshot::store;
use crate::stack::boxed;
use crate::state::locked_task::LockedTask;
use crate::state::records;
use crate::working_copy::provide;

impl Opening<'_> {
    /// Makes one attempt to create a private sandbox.
    pub(super) async fn private(&mut self) -> Result<Attempt> {
        let (context, previous) = (self.context, self.last.map(|last| &last.record.metadata));
        if let Some(name) = &context.call.from {
            let restore = Restore::for_fork_from(context, name).await?;
            let (created, attachment) = boxed(|| restore.run_private(context)).await?;
            self.has_started = true;
            self.notices.add_start(&created.mounts);
            return Ok(Attempt::Done(Box::new(attachment)));
        }
        // It is about to get the task's durable directories, which must not be half rolled back.
        if context.choices.given.persistent == Some(true)
            && store::catalogue(context).is_ok_and(|catalogue| catalogue.unfinished.is_some())
        {
            let mut long_lived = context.clone();
            long_lived.call.private = false;
            let (_, notices) = boxed(|| lock_recovered_task(&long_lived)).await?;
            notices.into_iter().for_each(|notice| self.notices.add_recorded(notice));
        }
        let engine = select::engine_for_new(context, &context.choices.given, previous).await?;
        let choices = context.choices.clone();
        let planning =
            boxed(|| plan::prepare(context, engine, choices, None, self.has_pulled, None));
        let prepared = match planning.await? {
            Preparation::Pull(image) => return Ok(Attempt::RetryAfterPull(image)),
            Preparation::Ready(prepared) => *prepared,
        };
        let Some((created, attachment)) = boxed(|| self.create_and_start(prepared)).await? else {
            return Ok(Attempt::Retry);
        };
        if attachment.record.metadata.effective().persistent {
            records::save_tombstone_of_private(context, &attachment.record).await?;
        }
        self.notices.add_start(&created.mounts);
        Ok(Attempt::Done(Box::new(attachment)))
    }

    /// Replaces `old` if its tag has moved to another image, or else resumes it. The caller has agreed to a replacement.
    pub(super) async fn resume_or_take_new_image(
        &mut self,
        task: LockedTask,
        old: &ManagedSandbox,
    ) -> Result<Attempt> {
        let rules = rule_store::load(self.context, &*task.engine).await?.unwrap_or_default();
        if !drift::may_take_new_image(&old.metadata, &rules, &self.context.call.rules) {
            return self.resume(task, old).await;
        }
        let Given { image, platform, .. } = old.metadata.choices.given.clone();
        if let (Some(image), Some(images)) = (image, task.engine.images()) {
            // An archive that has changed counts as missing. A tag that is gone is no reason to pull.
            let is_missing = image.is_archive() && images.describe(&image.0).await.is_err();
            let is_built = old.metadata.choices.given.build().is_some();
            if !is_built
                && selection::must_pull(self.context.call.pull, is_missing, self.has_pulled)
            {
                let wanted = ImageToPull { engine: task.engine.clone(), image: image.0, platform };
                return Ok(Attempt::RetryAfterPull(wanted));
            }
            if moved_tag(&*task.engine, old).await.is_some() {
                return self.replace(&task, old, RestartCause::Drift(vec!["image"])).await;
            }
        }
        self.resume(task, old).await
    }

    /// Replaces a sandbox whose mounts keep it from starting, if the caller has agreed. Otherwise it fails with `refusal`.
    pub(super) async fn replace_if_agreed(
        &mut self,
        task: &LockedTask,
        old: &ManagedSandbox,
        refusal: Error,
    ) -> Result<Attempt> {
        if !self.drift_check().may_replace || refusal.machine_fault().is_some() {
            return Err(refusal);
        }
        self.replace(task, old, RestartCause::Remount("a path that it mounted".into())).await
    }

    /// Replaces `old`, which is removed only once its successor has answered.
    pub(super) async fn replace(
        &mut self,
        task: &LockedTask,
        old: &ManagedSandbox,
        cause: RestartCause,
    ) -> Result<Attempt> {
        tracing::debug!(?cause, old = old.instance.id, "replacing the sandbox");
        paths::note_dirs_of(self.context, &old.metadata)?;
        let prepared = match self.prepare(task, Some(&old.metadata)).await? {
            Preparation::Ready(prepared) => *prepared,
            Preparation::Pull(image) => return Ok(Attempt::RetryAfterPull(image)),
        };
        let successor = boxed(|| Successor::begin(self.context, task, old, prepared)).await?;
        let Some(successor) = successor else { return Ok(Attempt::Retry) };
        if let RestartCause::CannotStart(_) = cause {
            // What kept it from starting may have passed just now.
            match self.start_again(task, old).await {
                Ok(StartOutcome::Failed(_)) => {}
                recovered => {
                    successor.created.discard().await;
                    self.notices.cause = RestartCause::Unknown;
                    let StartOutcome::Answered(attachment) = recovered? else {
                        return Ok(Attempt::Retry);
                    };
                    return self.record(task, Some(old), *attachment).await;
                }
            }
        }
        let committed = successor.commit().await?;
        self.notices.cause = cause;
        let Some((created, attachment)) = committed else { return Ok(Attempt::Retry) };
        self.notices.add_start(&created.mounts);
        self.has_started = true;
        self.record(task, Some(old), attachment).await
    }

    /// Creates a sandbox for a task that has none.
    pub(super) async fn create(&mut self, task: &LockedTask) -> Result<Attempt> {
        let context = self.context;
        let recorded = task.record.as_ref().filter(|record| record.boot.is_some());
        if recorded.is_none() && self.if_absent == IfAbsent::CreateIfRecorded {
            return Err(context.not_found());
        }
        let previous =
            recorded.or(self.last.map(|last| &last.record)).map(|record| &record.metadata);
        if let Some(gone) = previous {
            self.drift_check().check_successor_of(gone)?;
            paths::note_dirs_of(context, gone)?;
        }
        let prepared = match self.prepare(task, previous).await? {
            Preparation::Ready(prepared) => *prepared,
            Preparation::Pull(image) => return Ok(Attempt::RetryAfterPull(image)),
        };
        if task.record.is_none() {
            // Whoever removed the task did not know of its state.
            records::delete_state(self.context, &task.lock)?;
        }
        let had_orphan = match task.engine.processes() {
            Some(processes) => processes.remove_unlisted(&context.identity.name()).await?,
            None => false,
        };
        if had_orphan && previous.is_none() {
            self.notices.add(losses::state_was_deleted());
        }
        let Some((created, attachment)) = self.announce_and_create(task, prepared).await? else {
            return Ok(Attempt::Retry);
        };
        self.notices.add_start(&created.mounts);
        if previous.is_none()
            && !had_orphan
            && let Some(notice) = losses::adopted(&created.occupied)
        {
            self.notices.add(notice);
        }
        self.record(task, None, Attachment { is_first: previous.is_none(), ..attachment }).await
    }

    /// Plans a sandbox that follows `previous`, whose settings it inherits.
    async fn prepare(
        &self,
        task: &LockedTask,
        previous: Option<&CreationMetadata>,
    ) -> Result<Preparation> {
        let context = self.context;
        let inherited = previous.map(|old| self.drift_check().inherit(&old.choices));
        let choices = inherited.unwrap_or_else(|| context.choices.clone());
        let engine = self.engine_for(&choices, task, previous).await?;
        let preparation =
            boxed(|| plan::prepare(context, engine, choices, previous, self.has_pulled, None))
                .await?;
        if let Preparation::Ready(prepared) = &preparation
            && prepared.plan.metadata.copied_dir().is_some()
            && let Some(marker) = provide::load_marker(context)?
        {
            marker.check_successor(&prepared.plan.settings)?;
        }
        Ok(preparation)
    }

    async fn engine_for(
        &self,
        choices: &Choices,
        task: &LockedTask,
        previous: Option<&CreationMetadata>,
    ) -> Result<Arc<dyn Engine>> {
        let stays = match previous {
            Some(old) => self.drift_check().differences(old).is_empty(),
            None => {
                let preferred = self.context.candidates(&choices.given, None);
                task.local_record.is_none()
                    && preferred.first() == Some(&task.engine.address().runtime)
            }
        };
        if stays {
            Ok(task.engine.clone())
        } else {
            select::engine_for_new(self.context, &choices.given, previous).await
        }
    }

    /// Stores a record with no boot, which says on which engine to look should we die, and then creates the sandbox.
    async fn announce_and_create(
        &mut self,
        task: &LockedTask,
        prepared: Prepared,
    ) -> Result<Option<(NewSandbox, Attachment)>> {
        let engine = prepared.engine.clone();
        let moves = engine.address() != task.engine.address();
        let announces =
            moves || task.local_record.as_ref().is_none_or(|record| record.boot.is_none());
        if announces {
            let pending = records::without_boot(&prepared.plan.metadata, &*engine);
            records::save_local(self.context, &task.lock, Some(&pending)).await?;
        }
        // A new task's rules come first, so that no other caller finds its sandbox without them.
        let is_new = task.record.as_ref().is_none_or(|record| record.boot.is_none());
        if is_new {
            rule_store::save(self.context, &task.lock, &*engine, None).await?;
            if let Some(rules) = rule_store::initial(self.context) {
                rule_store::save(self.context, &task.lock, &*engine, Some(&rules)).await?;
            }
        }
        let created = boxed(|| self.create_and_start(prepared)).await;
        if moves && matches!(created, Ok(Some(_))) {
            records::save_on_engine(self.context, &task.lock, &*task.engine, None).await?;
        }
        if announces
            && created.is_err()
            && let Ok(found) = find::long_lived(self.context, &*engine).await
            && open::next_step(&found) == OpenStep::Create
        {
            if is_new {
                rule_store::save(self.context, &task.lock, &*engine, None).await?;
            }
            let earlier = task.local_record.as_ref().filter(|record| record.boot.is_some());
            records::save_local(self.context, &task.lock, earlier).await?;
        }
        created
    }

    async fn create_and_start(
        &mut self,
        prepared: Prepared,
    ) -> Result<Option<(NewSandbox, Attachment)>> {
        let Some(mut created) = create::new_sandbox(self.context, prepared).await? else {
            return Ok(None);
        };
        self.has_started = true;
        let attachment = create::first_start(self.context, &mut created).await?;
        Ok(attachment.map(|attachment| (created, attachment)))
    }
}
