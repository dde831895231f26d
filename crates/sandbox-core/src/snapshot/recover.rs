//! Undoing a rollback or a fork whose caller died.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::mounts::directories::{DURABLE, task_dir};
use sandbox_domain::runtime::instance::State;
use sandbox_domain::snapshot::catalogue::{PendingChange, SavedSnapshot};
use sandbox_domain::snapshot::origin::{self, OriginEvent, Undo};
use sandbox_domain::state::record::{ManagedSandbox, Record};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_snapshots::{Access, Store};
use tokio::time::{Instant, sleep};

use super::restore::{Restorer, Start};
use super::store::Shelf;
use crate::context::Context;
use crate::lifecycle::find::{Finder, Scene};
use crate::lifecycle::remove::{Remover, remove_trial, stop_and_remove};
use crate::network::rule_store::Keeper;
use crate::stack::boxed;
use crate::state::lock::TaskLock;
use crate::state::records::Recorder;
use crate::working_copy::provide::Copier;

/// An engine gives a sandbox's processes 10 s.
const MAX_STOP: Duration = Duration::from_secs(12);

pub struct Recovery<'a> {
    pub context: &'a Context,
    pub lock: &'a TaskLock,
    pub scene: &'a Scene,
}

/// Looks at the task once whatever was cut off has been undone. Also gives the news of that.
pub async fn survey_when_whole(context: &Context) -> Result<(TaskLock, Scene, Vec<Notice>)> {
    let mut notices = Vec::new();
    loop {
        let (lock, scene) = Finder(context).lock_and_survey().await?;
        for trial in scene.found.iter().filter(|known| known.is_on_trial()) {
            remove_trial(&*scene.engine, trial).await?;
        }
        match boxed(|| Recovery { context, lock: &lock, scene: &scene }.run()).await? {
            None => return Ok((lock, scene, notices)),
            Some(news) => notices.extend(news),
        }
        drop(lock);
        sleep(Duration::from_millis(20)).await;
    }
}

impl Recovery<'_> {
    /// `None` if nothing was unfinished. Otherwise the task must be looked at again, and this is the news.
    pub async fn run(self) -> Result<Option<Vec<Notice>>> {
        let shelf = Shelf::of(self.context);
        match shelf.catalogue() {
            Ok(catalogue) if catalogue.unfinished.is_some() => {}
            Err(error) if error.machine_fault().is_some() => return Err(error),
            // A damaged list of snapshots must not keep the user out of the sandbox.
            _ => return Ok(None),
        }
        let Some(store) = shelf.try_lock(Access::Change)? else { return Ok(Some(Vec::new())) };
        let mut catalogue = store.catalogue()?;
        let (mut notices, mut dropped) = (Vec::new(), None);
        match catalogue.unfinished.take() {
            Some(PendingChange::Fork(_)) => {
                self.undo_fork().await?;
                notices.push(origin::fork_undone());
            }
            Some(PendingChange::Replacement(before)) => {
                let how = (OriginEvent::Recovered, Undo::Saved);
                notices = boxed(|| self.restore(&store, &before.record, &before, how)).await?;
                dropped = Some(*before);
            }
            Some(PendingChange::Discard { replaced, snapshot }) => {
                let how = (OriginEvent::RolledBack(snapshot.name.as_str().into()), Undo::Discarded);
                notices = boxed(|| self.restore(&store, &replaced, &snapshot, how)).await?;
            }
            None => {}
        }
        store.publish(&catalogue)?;
        shelf.sweep(&store, dropped).await;
        Ok(Some(notices))
    }

    /// Gives the task `snapshot`, unless the sandbox that was being `replaced` still runs.
    async fn restore(
        &self,
        store: &Arc<Store>,
        replaced: &Record,
        snapshot: &SavedSnapshot,
        (event, undo): (OriginEvent, Undo),
    ) -> Result<Vec<Notice>> {
        let Self { context, lock, scene } = *self;
        let old = scene.found.iter().find(|known| known.is_the_tasks());
        // No file is changed while the old sandbox runs.
        if let Some(old) = old.filter(|old| old.metadata == replaced.metadata)
            && self.goes_on_running(old).await?
        {
            return Ok(Vec::new());
        }
        if let Some(old) = old {
            // If it is the successor, its guest may still be giving files their names.
            scene.engine.stop(&old.instance.id).await?;
        }
        let mut start = Start {
            store: store.clone(),
            saved: snapshot.clone(),
            root_from: None,
            event,
            undo,
            choices: replaced.metadata.choices.clone(),
            predecessor: replaced.metadata.clone(),
            engine: Finder(context).recorded_engine(replaced).await?,
        };
        let restore = async {
            let mut notices = Vec::new();
            if start.has_lost_its_root().await? {
                notices.push(start.use_other_root(None)?);
            }
            let restorer = Restorer { context, start: &start };
            notices.extend(restorer.long_lived(lock, scene, old, &|| Ok(())).await?.1);
            Ok(notices)
        };
        restore
            .await
            .map_err(|error: Error| error.within("cannot repair a rollback that was cut off"))
    }

    /// An engine carries out a stop also if whoever asked for it has died.
    async fn goes_on_running(&self, old: &ManagedSandbox) -> Result<bool> {
        let started = Instant::now();
        while started.elapsed() < MAX_STOP {
            let now = self.scene.engine.inspect(&old.instance.id).await?;
            if now.is_none_or(|now| now.state != State::Running) {
                return Ok(false);
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(true)
    }

    /// Its list of snapshots goes last, since that says that the rest does not count.
    async fn undo_fork(&self) -> Result<()> {
        let Self { context, lock, scene } = *self;
        for known in scene.found.iter().filter(|known| !known.metadata.private) {
            stop_and_remove(&*scene.engine, &known.instance.id).await?;
        }
        Remover(context).purge_volumes(lock, &*scene.engine).await?;
        let dir = task_dir(context.host.state_dir(), &context.identity.name());
        for part in
            DURABLE.map(|(part, _)| dir.join(part)).into_iter().chain([Copier(context).store()])
        {
            if !context.host.delete_dir(&part).await? {
                let message = "a fork into this task was cut off, and left files of another user";
                return Err(Error::new(ErrorKind::PermissionDenied, message, "use {purge}"));
            }
        }
        Keeper(context).save(lock, &*scene.engine, None).await?;
        Recorder(context).save_local(lock, None).await?;
        Recorder(context).forget_state(lock)
    }
}
