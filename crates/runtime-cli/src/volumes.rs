//! The engine's volumes.

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::ports::Volumes;
use sandbox_domain::runtime::instance::OrphanedVolume;
use sandbox_domain::state::identity::Labels;
use sandbox_engine::{container, refusals, responses};
use serde_json::Value;

use crate::arguments::csv_field;
use crate::client::{Cli, first_entry};
use crate::program::CallResult;

impl Cli {
    async fn remove_volume(&self, name: &str) -> Result<CallResult> {
        self.program.run(["volume", "rm", "--", name]).await
    }

    /// The volume's JSON. `None` if there is no such volume.
    async fn inspect_volume(&self, name: &str) -> Result<Option<Value>> {
        match self.program.run(["volume", "inspect", "--", name]).await? {
            Ok(text) => first_entry(&text).map(Some),
            Err(reason) if refusals::is_missing_volume(&reason) => Ok(None),
            Err(reason) => Err(self.failed("volume inspect", &reason)),
        }
    }
}

#[async_trait]
impl Volumes for Cli {
    async fn exists(&self, volume: &MountSource) -> Result<bool> {
        let Some(name) = volume.volume_name() else { return Ok(false) };
        Ok(self.inspect_volume(&name).await?.is_some())
    }

    async fn create(&self, name: &str, labels: &Labels) -> Result<()> {
        if self.inspect_volume(name).await?.is_some() {
            return Ok(());
        }
        let create = |quote: fn(String) -> String| {
            let flag = |(key, value)| format!("--label={}", quote(format!("{key}={value}")));
            let start = ["volume".into(), "create".into()].into_iter();
            self.program
                .run(Vec::from_iter(start.chain(labels.iter().map(flag)).chain([name.into()])))
        };
        let created = match create(|label| label).await? {
            // An older Podman reads each label as a line of CSV.
            Err(reason) if reason.contains("parse error") => create(csv_field).await?,
            created => created,
        };
        created.map(drop).map_err(|reason| self.failed("volume create", &reason))
    }

    async fn purge(&self, task: &str) -> Result<()> {
        for volume in container::durable_volumes(task) {
            if let Err(reason) = self.remove_volume(&volume).await?
                && !refusals::is_missing_volume(&reason)
            {
                return Err(self.failed("volume rm", &reason));
            }
        }
        Ok(())
    }

    async fn orphans(&self, labels: &Labels) -> Result<Vec<OrphanedVolume>> {
        let listing = self.names(&["volume", "ls", "--filter=dangling=true"], labels).await?;
        let mut orphans = Vec::new();
        for name in listing.split_whitespace() {
            if let Some(volume) = self.inspect_volume(name).await? {
                orphans.push(responses::orphaned_volume(&volume)?);
            }
        }
        Ok(orphans)
    }

    async fn remove_orphan(&self, name: &str) -> Result<bool> {
        match self.remove_volume(name).await? {
            Ok(_) => Ok(true),
            Err(reason) if refusals::is_not_orphaned(&reason) => Ok(false),
            Err(reason) => Err(self.failed("volume rm", &reason)),
        }
    }
}
