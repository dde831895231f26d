//! A container's root as an image.

use std::io;
use std::path::Path;

use async_trait::async_trait;
use bollard::models::ContainerConfig;
use bollard::query_parameters as query;
use futures_util::TryStreamExt;
use sandbox_domain::Result;
use sandbox_domain::ports::Roots;
use sandbox_domain::snapshot::origin::SavedRoot;
use sandbox_domain::snapshot::root::RootStorage;
use sandbox_domain::state::identity::Labels;
use sandbox_engine::archives::{Archives, BUFFER_SIZE, Tar};
use sandbox_engine::refusals::Answer;
use sandbox_engine::responses;
use sandbox_engine::roots::{self, ImageCalls};
use serde_json::Value;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::client::{Api, filters, root_cause};

#[async_trait]
impl Roots for Api {
    async fn image_of(&self, id: &str) -> Result<String> {
        roots::image_of(self, id).await
    }

    async fn size(&self, id: &str) -> Result<Option<u64>> {
        let options = query::InspectContainerOptions { size: true };
        let container =
            self.json("inspect", self.docker.inspect_container(id, Some(options)).await)?;
        Ok(container["SizeRw"].as_u64())
    }

    async fn shows(&self, id: &str, path: &str) -> Result<bool> {
        Ok(self.export(id, path).await?.is_some())
    }

    async fn storing(&self, id: &str) -> Result<RootStorage> {
        roots::root_storage(self, self.dialect().await?, id).await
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
        let options =
            query::ListImagesOptions { filters: Some(filters(labels)), ..Default::default() };
        let images = self.json("image list", self.docker.list_images(Some(options)).await)?;
        Ok(responses::image_names(&images))
    }

    async fn discard(&self, image: &str) -> Result<bool> {
        roots::discard(self, image).await
    }
}

#[async_trait]
impl ImageCalls for Api {
    async fn inspect_container(&self, id: &str) -> Result<Value> {
        self.json("inspect", self.docker.inspect_container(id, None).await)
    }

    async fn inspect_image(&self, name: &str) -> Result<Value> {
        self.json("image inspect", self.docker.inspect_image(name).await)
    }

    async fn commit(&self, id: &str, image: &str) -> Result<()> {
        let (repo, tag) = repository_and_tag(image);
        let options = query::CommitContainerOptions {
            container: Some(id.into()),
            repo,
            tag,
            pause: false,
            ..Default::default()
        };
        let committed = self.docker.commit_container(options, ContainerConfig::default()).await;
        self.json("commit", committed).map(drop)
    }

    async fn export_root(&self, id: &str) -> Result<Tar> {
        let chunks = self.docker.export_container(id).map_err(io::Error::other);
        Ok(Box::pin(StreamReader::new(chunks)))
    }

    async fn load(&self, archive: Tar) -> Result<()> {
        let options = query::ImportImageOptions { quiet: true, ..Default::default() };
        let chunks = ReaderStream::with_capacity(archive, BUFFER_SIZE);
        let reports = self.docker.import_image_stream(options, chunks, None);
        let loaded = reports.try_for_each(async |_| Ok(())).await;
        loaded.map_err(|error| self.failed("load", &root_cause(&error)))
    }

    async fn tag(&self, image: &str, name: &str) -> Result<()> {
        let (repo, tag) = repository_and_tag(name);
        let options = query::TagImageOptions { repo, tag };
        self.json("tag", self.docker.tag_image(image, Some(options)).await).map(drop)
    }

    async fn remove_image(&self, name: &str) -> Result<Answer> {
        let removed = self.docker.remove_image(name, None::<query::RemoveImageOptions>, None).await;
        Ok(self.answer(removed)?.map(drop))
    }
}

fn repository_and_tag(name: &str) -> (Option<String>, Option<String>) {
    name.rsplit_once(':').map(|(repository, tag)| (repository.into(), tag.into())).unzip()
}
