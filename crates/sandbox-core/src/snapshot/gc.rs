//! The reaper's share of snapshots: what a save, a rollback or a fork left when its caller died.

use sandbox_domain::lifecycle::reap::ReapPolicy;
use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::snapshot::catalogue::PendingChange;
use sandbox_domain::state::identity::Identity;
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_domain::{Error, Result};
use sandbox_snapshots::Access;

use super::recover::Recovery;
use super::store::{Shelf, release_image};
use crate::context::Context;
use crate::guest::blocking::blocking;
use crate::lifecycle::find;
use crate::lifecycle::remove::remove_trial;
use crate::stack::boxed;
use crate::state::lock::TaskLock;

pub struct Tidier<'a> {
    pub context: &'a Context,
    pub sweep: &'a ReapPolicy,
    pub dry_run: bool,
}

impl Tidier<'_> {
    /// A rollback's successor, or a fork that is not finished, is taken at once. Its maker would hold the task's lock, and nothing has run in it.
    pub async fn abandoned_trial(
        &self,
        engine: &dyn Engine,
        known: &ManagedSandbox,
    ) -> Result<bool> {
        let is_unfinished = || {
            let catalogue = Shelf::named(self.context, &known.metadata.name).catalogue();
            known.is_on_trial()
                || catalogue.is_ok_and(|catalogue| {
                    matches!(catalogue.unfinished, Some(PendingChange::Fork(_)))
                })
        };
        if known.metadata.origin.is_none()
            || !self.sweep.covers(&known.metadata)
            || !is_unfinished()
        {
            return Ok(false);
        }
        let Some(_lock) = TaskLock::try_take(self.context, &known.metadata.name)? else {
            return Ok(false);
        };
        // It may have taken over since it was listed.
        let now = engine.inspect(&known.instance.id).await?;
        let is_due = is_unfinished()
            && now
                .is_some_and(|now| now.name == known.instance.name && now.state != State::Removing);
        if is_due && !self.dry_run {
            remove_trial(engine, known).await?;
        }
        Ok(is_due)
    }

    /// Gives the failures.
    pub async fn stores(&self) -> Vec<Error> {
        let mut failures = Vec::new();
        let tasks = std::fs::read_dir(task_dir(self.context.host.state_dir(), ""));
        for task in tasks.into_iter().flatten().flatten().filter(|_| !self.dry_run) {
            let task = task.file_name().to_string_lossy().into_owned();
            failures.extend(self.store(&task).await.err().map(|error| error.within(&task)));
        }
        failures
    }

    async fn store(&self, task: &str) -> Result<()> {
        let shelf = Shelf::named(self.context, task);
        if !shelf.exists()? {
            return Ok(());
        }
        if let Some(PendingChange::Fork(identity)) = shelf.catalogue()?.unfinished {
            return self.fork(identity).await;
        }
        let Some(store) = shelf.try_lock(Access::Change)? else { return Ok(()) };
        blocking(move || store.sweep()).await
    }

    async fn fork(&self, identity: Identity) -> Result<()> {
        let is_covered =
            self.sweep.profile.as_ref().is_none_or(|profile| *profile == identity.profile);
        if !is_covered || TaskLock::try_take(self.context, &identity.name())?.is_none() {
            return Ok(());
        }
        let context = &Context { identity, ..self.context.clone() };
        let (lock, task) = find::lock_task(context).await?;
        boxed(|| Recovery { context, lock: &lock, task: &task }.run()).await.map(drop)
    }

    pub async fn images(&self, engine: &dyn Engine, removed: &mut Vec<String>) -> Result<()> {
        let Some(roots) = engine.roots() else { return Ok(()) };
        for image in roots.saved(&self.context.identity.owner_selector()).await? {
            // Two runtimes may lead to one engine.
            if !removed.contains(&image)
                && release_image(self.context, engine, &image, self.dry_run).await?
            {
                removed.push(image);
            }
        }
        Ok(())
    }
}
