//! The engine's volumes.

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::ports::Volumes;
use sandbox_domain::runtime::instance::StrayVolume;
use sandbox_domain::state::identity::Labels;
use sandbox_engine::{Dialect, answers, container, refusals};
use serde_json::Value;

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
        let Some(name) = container::volume_name(volume) else { return Ok(false) };
        Ok(self.inspect_volume(&name).await?.is_some())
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

    async fn strays(&self, labels: &Labels) -> Result<Vec<StrayVolume>> {
        if self.server == Dialect::Podman {
            return Ok(Vec::new());
        }
        let listing = self.names(&["volume", "ls", "--filter=dangling=true"], labels).await?;
        let mut strays = Vec::new();
        for name in listing.split_whitespace() {
            if let Some(volume) = self.inspect_volume(name).await? {
                strays.push(answers::stray(&volume)?);
            }
        }
        Ok(strays)
    }

    async fn remove_stray(&self, name: &str) -> Result<bool> {
        match self.remove_volume(name).await? {
            Ok(_) => Ok(true),
            Err(reason) if refusals::is_no_stray(&reason) => Ok(false),
            Err(reason) => Err(self.failed("volume rm", &reason)),
        }
    }
}
