//! Finding which engine has a task, and what it has.

use std::sync::Arc;

use sandbox_domain::choosing::{candidates, is_worth_trying, none_works};
use sandbox_domain::folders::task_folder;
use sandbox_domain::ports::{Engine, Lock};
use sandbox_domain::record::{Known, Record, Stamp};
use sandbox_domain::settings::{Given, Runtime};
use sandbox_domain::{Error, Result};

use crate::deadline::Bounded;
use crate::task::Task;

/// A task as it is while its lock is held.
pub(crate) struct Scene {
    pub lock: Lock,
    pub engine: Arc<dyn Engine>,
    pub record: Option<Record>,
    /// Private sandboxes too.
    pub found: Vec<Known>,
}

impl Task {
    pub async fn reach(
        &self,
        runtime: Runtime,
        settings: &Given,
        endpoint: Option<&str>,
    ) -> Result<Arc<dyn Engine>> {
        Ok(Arc::new(Bounded(self.engines.reach(runtime, settings, endpoint).await?)))
    }

    pub(crate) async fn reach_recorded(&self, record: &Record) -> Result<Arc<dyn Engine>> {
        self.reach(record.stamp.runtime, &record.stamp.choices.given, Some(&record.endpoint)).await
    }

    /// The first runtime for a new sandbox that answers.
    pub(crate) async fn choose(
        &self,
        settings: &Given,
        previous: Option<&Stamp>,
    ) -> Result<Arc<dyn Engine>> {
        let mut failures: Vec<Error> = Vec::new();
        let present = self.engines.present(settings);
        let known = self.engines.runtimes();
        for runtime in candidates(settings, previous, &known) {
            if known.iter().any(|traits| {
                traits.runtime == runtime && !is_worth_trying(traits, &present, failures.last())
            }) {
                break;
            }
            match self.reach(runtime, settings, None).await {
                Ok(engine) => return Ok(engine),
                Err(error) => failures.push(error),
            }
        }
        Err(none_works(failures))
    }

    /// The task's sandboxes on `engine`.
    pub(crate) async fn sandboxes_on(&self, engine: &dyn Engine) -> Result<Vec<Known>> {
        let identity = self.identity_on(engine);
        engine
            .list(&identity.selector())
            .await?
            .into_iter()
            .filter_map(|instance| Known::recognise(instance, &identity))
            .collect()
    }

    pub async fn local_record(&self) -> Result<Option<Record>> {
        self.host
            .load(&self.identity.name())
            .await?
            .map_or(Ok(None), |bytes| Record::decode(&bytes))
    }

    pub(crate) async fn locate(&self) -> Result<Arc<dyn Engine>> {
        let name = self.identity.name();
        let stored = self.host.load(&name).await?;
        if let Some(record) = stored.as_deref().map(Record::decode).transpose()?.flatten() {
            return self.reach_recorded(&record).await;
        }
        // A damaged record, or durable folders without one: the sandbox could be anywhere.
        let folder = task_folder(&self.host.facts(&[]).state_dir, &name);
        if stored.is_some() || !self.host.facts(&[folder]).paths.is_empty() {
            for runtime in self.engines.present(&self.choices.given) {
                if let Ok(engine) = self.reach(runtime, &self.choices.given, None).await
                    && self
                        .sandboxes_on(&*engine)
                        .await
                        .is_ok_and(|found| found.iter().any(|known| !known.stamp.private))
                {
                    return Ok(engine);
                }
            }
        }
        self.choose(&self.choices.given, None).await
    }

    pub(crate) async fn look(&self) -> Result<Scene> {
        // Before the lock, so that callers of a dead engine wait side by side and not in a queue.
        let mut engine = self.locate().await?;
        let lock = self.lock().await?;
        let mut record = self.local_record().await?;
        let place = engine.place();
        if let Some(moved) = record.as_ref().filter(|record| {
            (record.stamp.runtime, &record.endpoint) != (place.runtime, &place.endpoint)
        }) {
            engine = self.reach_recorded(moved).await?;
        }
        if let Some(records) = engine.records() {
            record = records
                .load(&self.identity_on(&*engine).name())
                .await?
                .map_or(Ok(None), |bytes| Record::decode(&bytes))?;
        }
        let found = self.sandboxes_on(&*engine).await?;
        Ok(Scene { lock, engine, record, found })
    }

    /// Where the engine keeps records, the host's copy only says where to look.
    pub(crate) async fn remember(&self, engine: &dyn Engine, record: &Record) -> Result<()> {
        let bytes = record.encode();
        if let Some(records) = engine.records() {
            records.save(&self.identity_on(engine).name(), &bytes).await?;
        }
        self.host.save(&self.identity.name(), &bytes).await
    }

    pub(crate) async fn forget(&self, engine: &dyn Engine) -> Result<()> {
        if let Some(records) = engine.records() {
            records.delete(&self.identity_on(engine).name()).await?;
        }
        self.host.delete(&self.identity.name()).await
    }
}
