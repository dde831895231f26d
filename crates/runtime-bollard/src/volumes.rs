//! The engine's volumes.

use async_trait::async_trait;
use bollard::models::VolumeCreateRequest;
use bollard::query_parameters as query;
use sandbox_domain::Result;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::ports::Volumes;
use sandbox_domain::runtime::instance::OrphanedVolume;
use sandbox_domain::state::identity::Labels;
use sandbox_engine::refusals::Answer;
use sandbox_engine::{container, refusals, responses};
use serde_json::Value;

use crate::client::{Api, filters};

impl Api {
    async fn remove_volume(&self, name: &str) -> Result<Answer<Value>> {
        self.answer(self.docker.remove_volume(name, None::<query::RemoveVolumeOptions>).await)
    }
}

#[async_trait]
impl Volumes for Api {
    async fn exists(&self, volume: &MountSource) -> Result<bool> {
        let Some(name) = volume.volume_name() else { return Ok(false) };
        match self.answer(self.docker.inspect_volume(&name).await)? {
            Ok(_) => Ok(true),
            Err(reason) if refusals::is_missing_volume(&reason) => Ok(false),
            Err(reason) => Err(self.failed("volume inspect", &reason)),
        }
    }

    async fn create(&self, name: &str, labels: &Labels) -> Result<()> {
        let labels = Some(labels.clone().into_iter().collect());
        let request = VolumeCreateRequest { name: Some(name.into()), labels, ..Default::default() };
        self.json("volume create", self.docker.create_volume(request).await).map(drop)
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
        let mut filters = filters(labels);
        filters.insert("dangling".into(), vec!["true".into()]);
        let options = query::ListVolumesOptions { filters: Some(filters) };
        let json = self.json("volume ls", self.docker.list_volumes(Some(options)).await)?;
        json["Volumes"].as_array().into_iter().flatten().map(responses::orphaned_volume).collect()
    }

    async fn remove_orphan(&self, name: &str) -> Result<bool> {
        match self.remove_volume(name).await? {
            Ok(_) => Ok(true),
            Err(reason) if refusals::is_not_orphaned(&reason) => Ok(false),
            Err(reason) => Err(self.failed("volume rm", &reason)),
        }
    }
}
