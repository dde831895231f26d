//! A container's root as an image.

use std::path::Path;

use async_trait::async_trait;
use sandbox_domain::Result;
use sandbox_domain::ports::Roots;
use sandbox_domain::snapshot::origin::SavedRoot;
use sandbox_domain::snapshot::root::RootStorage;
use sandbox_domain::state::identity::Labels;
use sandbox_engine::archives::{Archives, Tar};
use sandbox_engine::refusals::Answer;
use sandbox_engine::roots::{self, ImageCalls};
use serde_json::Value;

use crate::client::Cli;

#[async_trait]
impl Roots for Cli {
    async fn image_of(&self, id: &str) -> Result<String> {
        roots::image_of(self, id).await
    }

    async fn size(&self, id: &str) -> Result<Option<u64>> {
        let words = ["container", "inspect", "--size", "--format={{json .SizeRw}}", id];
        Ok(self.stdout("inspect", words.map(String::from).to_vec()).await?.trim().parse().ok())
    }

    async fn shows(&self, id: &str, path: &str) -> Result<bool> {
        Ok(self.export(id, path).await?.is_some())
    }

    async fn storing(&self, id: &str) -> Result<RootStorage> {
        roots::root_storage(self, self.server, id).await
    }

    async fn save(
        &self,
        id: &str,
        root: &SavedRoot,
        how: RootStorage,
        scratch: &Path,
    ) -> Result<()> {
        roots::save(self, id, root, how, scratch).await
    }

    async fn saved(&self, labels: &Labels) -> Result<Vec<String>> {
        let mut words =
            ["image", "ls", "--format={{.Repository}}:{{.Tag}}"].map(String::from).to_vec();
        words.extend(labels.iter().map(|(key, value)| format!("--filter=label={key}={value}")));
        Ok(self.stdout("image ls", words).await?.lines().map(String::from).collect())
    }

    async fn discard(&self, image: &str) -> Result<bool> {
        roots::discard(self, image).await
    }
}

#[async_trait]
impl ImageCalls for Cli {
    async fn inspect_container(&self, id: &str) -> Result<Value> {
        self.inspection("container", id).await
    }

    async fn inspect_image(&self, name: &str) -> Result<Value> {
        self.inspection("image", name).await
    }

    async fn commit(&self, id: &str, image: &str) -> Result<()> {
        self.stdout("commit", ["commit", "--pause=false", id, image]).await.map(drop)
    }

    async fn export_root(&self, id: &str) -> Result<Tar> {
        self.program
            .stream_output(["export", id])
            .await?
            .map_err(|reason| self.failed("export", &reason))
    }

    async fn load(&self, archive: Tar) -> Result<()> {
        let (_, failure) = self.program.run_with_input(["load", "--quiet"], archive, &[]).await?;
        failure.map_or(Ok(()), |reason| Err(self.failed("load", &reason)))
    }

    async fn tag(&self, image: &str, name: &str) -> Result<()> {
        self.stdout("tag", ["tag", image, name]).await.map(drop)
    }

    async fn remove_image(&self, name: &str) -> Result<Answer> {
        Ok(self.program.run(["image", "rm", name]).await?.map(drop))
    }
}
