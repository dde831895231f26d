//! Finding which engine has a task, and what it has.

use std::sync::Arc;

use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::ports::Engine;
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::runtime::selection::{is_worth_trying, none_works};
use sandbox_domain::settings::{Given, Runtime};
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox, Record, trial_name};
use sandbox_domain::state::task_state::TaskState;
use sandbox_domain::{Error, Result};

use crate::context::Context;
use crate::runtime::timeout::Bounded;
use crate::state::lock::TaskLock;
use crate::state::records::Recorder;

pub struct Finder<'a>(pub &'a Context);

/// A task as it was when its lock was taken.
pub struct Scene {
    pub engine: Arc<dyn Engine>,
    /// The record that counts.
    pub record: Option<Record>,
    /// This host's, which is the same unless the engine keeps records.
    pub local_record: Option<Record>,
    pub state: TaskState,
    /// Its long-lived sandbox, and a successor on trial. Private ones may be among them.
    pub found: Vec<ManagedSandbox>,
}

impl Scene {
    /// Whether the records and the state all tell of one boot of this sandbox.
    pub fn is_recorded(&self, known: &ManagedSandbox) -> bool {
        let boot = self.state.seen.as_ref().map(|seen| &seen.boot);
        let is_current = |record: &Record| {
            record.metadata == known.metadata && boot.is_some() && record.boot.as_ref() == boot
        };
        [&self.record, &self.local_record]
            .iter()
            .all(|record| record.as_ref().is_some_and(is_current))
    }
}

impl Finder<'_> {
    pub async fn reach(
        &self,
        runtime: Runtime,
        settings: &Given,
        endpoint: Option<&str>,
    ) -> Result<Arc<dyn Engine>> {
        Ok(Arc::new(Bounded(self.0.engines.reach(runtime, settings, endpoint).await?)))
    }

    pub async fn recorded_engine(&self, record: &Record) -> Result<Arc<dyn Engine>> {
        self.reach(record.metadata.runtime, &record.metadata.choices.given, Some(&record.endpoint))
            .await
    }

    /// The first runtime for a new sandbox that answers.
    pub async fn engine_for_new(
        &self,
        settings: &Given,
        previous: Option<&CreationMetadata>,
    ) -> Result<Arc<dyn Engine>> {
        let mut failures: Vec<Error> = Vec::new();
        let (known, present) = (self.0.engines.runtimes(), self.0.engines.present(settings));
        for runtime in self.0.candidates(settings, previous) {
            let traits = known.iter().find(|traits| traits.runtime == runtime);
            if traits.is_some_and(|traits| !is_worth_trying(traits, &present, failures.last())) {
                break;
            }
            match self.reach(runtime, settings, None).await {
                Ok(engine) => return Ok(engine),
                Err(error) => failures.push(error),
            }
        }
        Err(none_works(failures))
    }

    /// The engine that has the task's sandbox or, if none has, would get it.
    pub async fn engine_of_task(&self) -> Result<Arc<dyn Engine>> {
        let (host, name, settings) = (&self.0.host, self.0.identity.name(), &self.0.choices.given);
        let stored = host.load(&name).await?;
        if let Some(record) = stored.as_deref().map(Record::decode).transpose()?.flatten() {
            return self.recorded_engine(&record).await;
        }
        // A damaged record, or durable directories without one: the sandbox could be anywhere.
        if stored.is_some() || host.identify(&task_dir(host.state_dir(), &name))?.is_some() {
            for runtime in self.0.engines.present(settings) {
                let search = async {
                    let engine = self.reach(runtime, settings, None).await?;
                    Ok::<_, Error>(
                        self.long_lived_on(&*engine)
                            .await?
                            .iter()
                            .any(ManagedSandbox::is_the_tasks)
                            .then_some(engine),
                    )
                };
                match search.await {
                    Ok(Some(engine)) => return Ok(engine),
                    Err(error) if error.machine_fault().is_some() => return Err(error),
                    _ => {}
                }
            }
        }
        self.engine_for_new(settings, None).await
    }

    /// The task's sandboxes on `engine`, private ones too.
    pub async fn all_on(&self, engine: &dyn Engine) -> Result<Vec<ManagedSandbox>> {
        self.recognise(engine, engine.list(&self.0.identity_on(engine).selector()).await?)
    }

    /// As [`all_on`](Self::all_on), but it may leave the private ones out, and is then quicker.
    pub async fn long_lived_on(&self, engine: &dyn Engine) -> Result<Vec<ManagedSandbox>> {
        let identity = self.0.identity_on(engine);
        let names = [identity.name(), trial_name(&identity.name())];
        let mut instances = engine.list_named(&identity.selector(), &names).await?;
        // One that has never run is discarded, and a listing can be wrong about that.
        for instance in instances
            .iter_mut()
            .filter(|instance| instance.state == State::Created && instance.name == names[0])
        {
            if let Some(inspected) = engine.inspect(&instance.id).await? {
                *instance = inspected;
            }
        }
        self.recognise(engine, instances)
    }

    fn recognise(
        &self,
        engine: &dyn Engine,
        instances: Vec<Instance>,
    ) -> Result<Vec<ManagedSandbox>> {
        let identity = self.0.identity_on(engine);
        instances
            .into_iter()
            .filter_map(|instance| ManagedSandbox::recognise(instance, &identity))
            .collect()
    }

    pub async fn lock_and_survey(&self) -> Result<(TaskLock, Scene)> {
        // Before the lock, so that callers of a dead engine wait side by side and not in a queue.
        let mut engine = self.engine_of_task().await?;
        let (lock, recorder) = (TaskLock::take(self.0).await?, Recorder(self.0));
        let local_record = recorder.local_record().await?;
        let place = engine.place();
        if let Some(record) = &local_record
            && (record.metadata.runtime, &record.endpoint) != (place.runtime, &place.endpoint)
        {
            engine = self.recorded_engine(record).await?;
        }
        let record = recorder.record_on(&*engine, local_record.as_ref()).await?;
        let found = self.long_lived_on(&*engine).await?;
        Ok((lock, Scene { engine, record, local_record, state: recorder.state()?, found }))
    }
}
