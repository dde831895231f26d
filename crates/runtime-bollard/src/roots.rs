//! A container's root as an image.

use async_trait::async_trait;
use bollard::models::ContainerConfig;
use bollard::query_parameters as query;
use sandbox_domain::Result;
use sandbox_domain::identity::Labels;
use sandbox_domain::ports::Roots;
use sandbox_engine::answers;
use sandbox_engine::archives::Archives;

use crate::{Api, filters};

#[async_trait]
impl Roots for Api {
    async fn image_of(&self, id: &str) -> Result<String> {
        let answer = self.answer(self.docker.inspect_container(id, None).await)?;
        answers::image_of(&answer.map_err(|reason| self.failed("inspect", &reason))?)
    }

    async fn shows(&self, id: &str, path: &str) -> Result<bool> {
        Ok(self.export(id, path).await?.is_some())
    }

    async fn save(&self, id: &str, image: &str) -> Result<()> {
        let (repo, tag) = image.rsplit_once(':').unzip();
        let options = query::CommitContainerOptions {
            container: Some(id.into()),
            repo: repo.map(String::from),
            tag: tag.map(String::from),
            pause: false,
            ..Default::default()
        };
        let answer =
            self.answer(self.docker.commit_container(options, ContainerConfig::default()).await)?;
        answer.map(drop).map_err(|reason| self.failed("commit", &reason))
    }

    async fn saved(&self, labels: &Labels) -> Result<Vec<String>> {
        let options =
            query::ListImagesOptions { filters: Some(filters(labels)), ..Default::default() };
        let answer = self.answer(self.docker.list_images(Some(options)).await)?;
        Ok(answers::image_names(&answer.map_err(|reason| self.failed("image list", &reason))?))
    }

    async fn discard(&self, image: &str) -> Result<bool> {
        Ok(self
            .answer(self.docker.remove_image(image, None::<query::RemoveImageOptions>, None).await)?
            .is_ok())
    }
}
