//! The public handle to a task's snapshots.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};
use sandbox_domain::ports::Access;
use sandbox_domain::snapshot::catalogue::SavedSnapshot;
use sandbox_domain::snapshot::origin::{OriginEvent, Undo};
use sandbox_domain::snapshot::{contents, restore};
use sandbox_domain::state::identity::Name;
use sandbox_domain::{Error, Notice, NoticeKind, Result};

use super::restore::Restore;
use super::results::{Fork, Snapshot};
use super::save::SnapshotSession;
use super::{fork, store};
use crate::context::Context;
use crate::lifecycle::open::IfAbsent;
use crate::logging::logged;
use crate::session::opening;
use crate::stack::boxed;
use crate::state::records;

const MAX_CONCURRENT_FORKS: usize = 4;

/// A task's snapshots: its root, home, workspace and shell state at one moment.
///
/// They hold no process and nothing of a mount. They outlive the task's sandbox, and go with a purge.
/// A save, a rollback or a fork that fails or is killed leaves the old state or the new one.
#[derive(Clone)]
#[must_use]
pub struct Snapshots {
    context: Context,
    force: bool,
    discard: bool,
    only: Option<String>,
}

impl std::fmt::Debug for Snapshots {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Snapshots")
            .field("task", &self.context.identity.task.as_str())
            .finish_non_exhaustive()
    }
}

fn snapshot_name(text: &str) -> Result<Name> {
    name_of("the snapshot's name", text)
}

fn name_of(what: &str, text: &str) -> Result<Name> {
    text.parse().map_err(|error: Error| error.within(what))
}

impl Snapshots {
    pub(crate) fn new(mut context: Context) -> Self {
        (context.relay, context.call.private) = (None, false);
        Self { context, force: false, discard: false, only: None }
    }

    /// Lets [`save`](Self::save) replace a snapshot of the same name, and [`fork`](Self::fork) a task's sandbox.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Lets [`rollback`](Self::rollback) save nothing of the present, for when that cannot be saved.
    pub fn discard(self, discard: bool) -> Self {
        Self { discard, ..self }
    }

    /// Makes [`rollback`](Self::rollback) put back only this directory, such as `/workspace`, and keep the rest as it is.
    pub fn only(self, dir: impl Into<String>) -> Self {
        Self { only: Some(dir.into()), ..self }
    }

    /// The task's snapshots, the oldest first.
    pub async fn list(&self) -> Result<Vec<Snapshot>> {
        logged!(self.context, "list_snapshots", self.list_snapshots()).await
    }

    /// Saves the task's sandbox as it is now, waking it if need be. Its processes stand still meanwhile.
    pub async fn save(&self, name: &str) -> Result<Snapshot> {
        logged!(self.context, "save_snapshot", self.save_snapshot(name)).await
    }

    /// Deletes a snapshot. Sandboxes that started from it go on.
    pub async fn remove(&self, name: &str) -> Result<()> {
        logged!(self.context, "remove_snapshot", self.remove_snapshot(name)).await
    }

    /// Puts the task back to a snapshot, which ends its processes. The present is first saved as
    /// `before-rollback`, unless it is the same as the snapshot. Earlier undo points stay, numbered.
    ///
    /// The task keeps its settings, and its mounts are not touched. Open handles go on, with a notice.
    pub async fn rollback(&self, name: &str) -> Result<Vec<Notice>> {
        logged!(self.context, "roll_back", self.roll_back(name)).await
    }

    /// Makes each of `tasks` start from a snapshot or, with none, from this task as it is now.
    ///
    /// They get this task's settings, under those that were given. A writable mount is not handed on: give it again.
    pub async fn fork(
        &self,
        snapshot: Option<&str>,
        tasks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Fork>> {
        logged!(self.context, "fork_tasks", self.fork_tasks(snapshot, tasks)).await
    }

    async fn list_snapshots(&self) -> Result<Vec<Snapshot>> {
        let snapshots = store::catalogue(&self.context)?.snapshots;
        let without_root = boxed(|| store::without_their_images(&self.context, &snapshots)).await;
        let describe = |saved: &SavedSnapshot| {
            let is_gone = without_root.contains(&saved.id);
            let problem = is_gone
                .then(|| Notice::new(NoticeKind::NotInSnapshot, restore::root_is_gone(saved)));
            let left_out = contents::left_out(&saved.record.metadata);
            Snapshot::new(saved, self.context.call.word(problem.into_iter().chain(left_out)))
        };
        Ok(snapshots.iter().map(describe).collect())
    }

    async fn save_snapshot(&self, name: &str) -> Result<Snapshot> {
        let name = snapshot_name(name)?;
        store::catalogue(&self.context)?.check_free(&name, self.force)?;
        let session = SnapshotSession::open(&self.context, IfAbsent::CreateIfRecorded).await?;
        boxed(|| session.save_as(name, self.force)).await
    }

    async fn remove_snapshot(&self, name: &str) -> Result<()> {
        let name = snapshot_name(name)?;
        let context = &self.context;
        store::catalogue(context)?.named(&name)?;
        let store = store::lock(context, Access::Change).await?;
        let mut catalogue = store.catalogue()?;
        let dropped = catalogue.named(&name).cloned();
        catalogue.remove(&name);
        let removed = dropped.clone().and_then(|_| store.publish(&catalogue));
        store::sweep(context, &store, dropped.ok()).await;
        removed
    }

    async fn roll_back(&self, name: &str) -> Result<Vec<Notice>> {
        let name = snapshot_name(name)?;
        let mut context = self.context.clone();
        let saved = store::catalogue(&context)?.named(&name)?.clone();
        let choices = match records::load_local(&context).await? {
            Some(record) => context.drift_check(false).inherit(&record.metadata.choices),
            None => {
                context.choices =
                    context.drift_check(false).inherit(&saved.record.metadata.choices);
                context.choices.clone()
            }
        };
        restore::check_settings(&saved, &choices)?;
        let mut session = boxed(|| SnapshotSession::open(&context, IfAbsent::Create)).await?;
        let roll_back = async {
            let (saved, name) =
                (session.store.catalogue()?.named(&name)?.clone(), name.as_str().into());
            let undo = if self.discard { Undo::Discarded } else { Undo::Saved };
            let metadata = &session.attachment.record.metadata;
            restore::check_settings(&saved, &metadata.choices)?;
            let Some(only) = &self.only else {
                let restore = session.restore_of(saved, OriginEvent::RolledBack(name), undo);
                return boxed(|| session.replace_with(restore)).await;
            };
            let dir = restore::dir_to_roll_back(only, &saved, metadata)?;
            let restore = session.restore_of(
                saved,
                OriginEvent::DirRolledBack { dir: dir.clone(), name },
                undo,
            );
            boxed(|| session.replace_dir(restore, dir)).await
        };
        let rolled_back = Box::pin(roll_back).await;
        let left_out = contents::left_out(&session.attachment.record.metadata);
        let mut notices = session.close().await;
        rolled_back?;
        notices.extend(left_out);
        notices.extend(boxed(|| opening::after_restore(&context)).await);
        Ok(context.call.word(notices))
    }

    async fn fork_tasks(
        &self,
        snapshot: Option<&str>,
        tasks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Fork>> {
        let names = tasks.into_iter().map(|task| name_of("task", task.as_ref()));
        let mut tasks = names.collect::<Result<Vec<_>>>()?;
        let mut seen = BTreeSet::new();
        tasks.retain(|task| seen.insert(task.clone()));
        let context = &self.context;
        if let Some(name) = snapshot {
            let restore = Restore::for_fork_from(context, &snapshot_name(name)?).await?;
            return Ok(boxed(|| self.fork_all(&restore, tasks)).await);
        }
        let record = records::load_local(context).await?.ok_or_else(|| context.not_found())?;
        restore::for_fork(&context.choices, &record.metadata.choices, false)?;
        let existing = context.with_choices(&record.metadata.choices);
        let mut session =
            boxed(|| SnapshotSession::open(&existing, IfAbsent::CreateIfRecorded)).await?;
        let fork = || async {
            let saved = session.take_snapshot(name_of("", "the present")?).await?;
            let restore = Restore::for_fork(context, session.store.clone(), saved).await?;
            Ok::<_, Error>(self.fork_all(&restore, tasks).await)
        };
        let forks = boxed(fork).await;
        let notices = session.close().await;
        let mut forks = forks?;
        forks.iter_mut().for_each(|fork| fork.notices.extend(context.call.word(notices.clone())));
        Ok(forks)
    }

    async fn fork_all(&self, restore: &Restore, tasks: Vec<Name>) -> Vec<Fork> {
        let one = |task: Name| async move {
            let name = task.as_str().into();
            let forked = boxed(|| fork::fork(&self.context, restore, task, self.force)).await;
            let left_out = contents::left_out(&restore.saved.record.metadata);
            let notices = self.context.call.word(forked.iter().flatten().cloned().chain(left_out));
            Fork { task: name, error: forked.err(), notices }
        };
        stream::iter(tasks).map(one).buffered(MAX_CONCURRENT_FORKS).collect().await
    }
}
