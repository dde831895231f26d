//! Reading and writing what is stored about a task: its record, its state and its tombstone.

use sandbox_domain::diagnostics::machine_fault::MachineFault;
use sandbox_domain::lifecycle::losses::SeenBoot;
use sandbox_domain::ports::{Engine, Records};
use sandbox_domain::state::record::{Record, TOMBSTONE};
use sandbox_domain::state::task_state::TaskState;
use sandbox_domain::{Notice, Result};

use super::lock::TaskLock;
use crate::context::Context;

pub struct Recorder<'a>(pub &'a Context);

/// A full disk must not keep out the command or the purge that would free it. What could not be
/// saved costs at most a notice that is told again.
pub fn unless_disk_is_full(saved: Result<()>) -> Result<()> {
    match saved {
        Err(error) if error.machine_fault() == Some(MachineFault::DiskFull) => {
            tracing::debug!(%error, "going on without it");
            Ok(())
        }
        saved => saved,
    }
}

async fn load(records: &dyn Records, name: &str) -> Result<Option<Record>> {
    records.load(name).await?.map_or(Ok(None), |bytes| Record::decode(&bytes))
}

impl Recorder<'_> {
    fn name(&self) -> String {
        self.0.identity.name()
    }

    pub async fn local_record(&self) -> Result<Option<Record>> {
        load(&*self.0.host, &self.name()).await
    }

    /// The record that counts, given the `local` one. Where the engine keeps records, the host's only says where to look.
    pub async fn record_on(
        &self,
        engine: &dyn Engine,
        local: Option<&Record>,
    ) -> Result<Option<Record>> {
        match engine.records() {
            Some(records) => load(records, &self.0.identity_on(engine).name()).await,
            None => Ok(local.cloned()),
        }
    }

    pub async fn save_local(&self, _: &TaskLock, record: Option<&Record>) -> Result<()> {
        match record {
            Some(record) => {
                unless_disk_is_full(self.0.host.save(&self.name(), &record.encode()).await)
            }
            None => self.0.host.delete(&self.name()).await,
        }
    }

    /// On an engine that keeps no records, there is nothing to do.
    pub async fn save_on(
        &self,
        _: &TaskLock,
        engine: &dyn Engine,
        record: Option<&Record>,
    ) -> Result<()> {
        let name = self.0.identity_on(engine).name();
        match (engine.records(), record) {
            (Some(records), Some(record)) => records.save(&name, &record.encode()).await,
            (Some(records), None) => records.delete(&name).await,
            (None, _) => Ok(()),
        }
    }

    pub fn state(&self) -> Result<TaskState> {
        let stored = self.0.host.load_state(&self.name())?;
        Ok(stored.map_or(Ok(None), |bytes| TaskState::decode(&bytes))?.unwrap_or_default())
    }

    /// Stores a sighting together with the news that it brings, so that neither is kept without the other.
    pub fn note(&self, _: &TaskLock, seen: &SeenBoot, news: &[Notice]) -> Result<()> {
        unless_disk_is_full(self.0.host.change_state(&self.name(), &mut |stored| {
            let mut state = stored
                .map_or(Ok(None), |bytes| TaskState::decode(&bytes))
                .ok()?
                .unwrap_or_default();
            state.seen = Some(seen.clone());
            news.iter().for_each(|notice| state.post(notice));
            Some(state.encode())
        }))
    }

    /// Changes the stored state, and gives it with what `change` gave. `None` if there is none, as after a removal.
    pub fn amend<T>(&self, change: impl Fn(&mut TaskState) -> T) -> Option<(TaskState, T)> {
        let mut result = None;
        let saved = self.0.host.change_state(&self.name(), &mut |stored| {
            let mut state = TaskState::decode(&stored?).ok()??;
            let outcome = change(&mut state);
            Some(result.insert((state, outcome)).0.encode())
        });
        if let Err(error) = saved {
            tracing::debug!(%error, "a notice may be told again");
        }
        result
    }

    pub fn forget_state(&self, _: &TaskLock) -> Result<()> {
        self.0.host.delete_state(&self.name())
    }

    /// A removed task's last record, by which a later purge finds the engine and an image.
    pub async fn tombstone(&self) -> Result<Option<Record>> {
        load(&*self.0.host, &self.tombstone_name()).await
    }

    pub async fn save_tombstone(&self, _: &TaskLock, last: Option<&Record>) -> Result<()> {
        match last {
            Some(last) => {
                unless_disk_is_full(self.0.host.save(&self.tombstone_name(), &last.encode()).await)
            }
            None => self.0.host.delete(&self.tombstone_name()).await,
        }
    }

    /// A private sandbox has no record, so the durable directories that it leaves need a tombstone to be found by.
    pub async fn remember_dirs(&self, private: &Record) -> Result<()> {
        if self.local_record().await?.is_none()
            && self.tombstone().await?.is_none()
            && let Some(lock) = TaskLock::try_take(self.0, &self.name())?
        {
            self.save_tombstone(&lock, Some(private)).await?;
        }
        Ok(())
    }

    fn tombstone_name(&self) -> String {
        format!("{}{TOMBSTONE}", self.name())
    }
}
