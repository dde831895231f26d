//! A deadline on every call to an engine.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sandbox_domain::identity::Labels;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Capabilities, Created, Diagnosis, Engine, GuestFiles, ImageFacts, Instance, OnProgress, Place,
    Records, Started, Stray, Stream,
};
use sandbox_domain::settings::Pull;
use sandbox_domain::{Error, ErrorKind, Result};

/// Seconds for a call that only reads.
const READ: u64 = 20;
/// Seconds for a call that changes something. A stop's grace is part of it.
const CHANGE: u64 = 60;
/// A last resort for `start`, which has deadlines of its own but may include a cluster's pull.
const START: u64 = 30 * 60;

pub(crate) struct Bounded(pub Arc<dyn Engine>);

async fn within<T>(seconds: u64, what: &str, call: impl Future<Output = Result<T>>) -> Result<T> {
    tracing::debug!(call = what, "engine call");
    tokio::time::timeout(Duration::from_secs(seconds), call).await.unwrap_or_else(|_| {
        let message = format!("the engine did not answer `{what}` in {seconds} s");
        Err(Error::new(
            ErrorKind::EngineUnavailable,
            message,
            "check its load and its log, and try again",
        ))
    })
}

#[async_trait]
impl Engine for Bounded {
    fn place(&self) -> Place {
        self.0.place()
    }

    async fn probe(&self) -> Result<Capabilities> {
        within(READ, "probe", self.0.probe()).await
    }

    async fn image(
        &self,
        name: &str,
        pull: Pull,
        progress: OnProgress,
    ) -> Result<Option<ImageFacts>> {
        match pull {
            Pull::Never => within(READ, "image", self.0.image(name, pull, progress)).await,
            _ => self.0.image(name, pull, progress).await,
        }
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        within(2 * CHANGE, "create", self.0.create(plan, guest)).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        within(READ, "list", self.0.list(labels)).await
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        within(READ, "inspect", self.0.inspect(id)).await
    }

    async fn start(&self, instance: &Instance, guest: &[u8]) -> Result<Started> {
        within(
            if self.records().is_some() { START } else { CHANGE },
            "start",
            self.0.start(instance, guest),
        )
        .await
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        within(READ, "connect", self.0.connect(id)).await
    }

    async fn diagnose(&self, id: &str) -> Diagnosis {
        within(READ / 2, "diagnose", async { Ok(self.0.diagnose(id).await) })
            .await
            .unwrap_or_default()
    }

    async fn stop(&self, id: &str) -> Result<()> {
        within(CHANGE, "stop", self.0.stop(id)).await
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        within(CHANGE, "remove", self.0.remove(id, force)).await
    }

    async fn purge(&self, task: &str) -> Result<()> {
        within(2 * CHANGE, "purge", self.0.purge(task)).await
    }

    async fn strays(&self, labels: &Labels) -> Result<Vec<Stray>> {
        within(READ, "list volumes", self.0.strays(labels)).await
    }

    async fn remove_stray(&self, name: &str) -> Result<bool> {
        within(CHANGE, "remove volume", self.0.remove_stray(name)).await
    }

    fn records(&self) -> Option<&dyn Records> {
        self.0.records().map(|_| self as &dyn Records)
    }
}

#[async_trait]
impl Records for Bounded {
    async fn load(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let Some(records) = self.0.records() else { return Ok(None) };
        within(READ, "load record", records.load(name)).await
    }

    async fn save(&self, name: &str, record: &[u8]) -> Result<()> {
        let Some(records) = self.0.records() else { return Ok(()) };
        within(READ, "save record", records.save(name, record)).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let Some(records) = self.0.records() else { return Ok(()) };
        within(READ, "delete record", records.delete(name)).await
    }
}
