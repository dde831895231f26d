//! Making containers, and moving archives into and out of them.

use std::io;

use async_trait::async_trait;
use bollard::errors::Error as ApiError;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters as query;
use futures_util::{StreamExt, TryStreamExt, stream};
use sandbox_domain::Result;
use sandbox_domain::plan::Plan;
use sandbox_domain::runtime::instance::Created;
use sandbox_engine::archives::{Archives, BUFFER_SIZE, GuestDirectory, OnTypeConflict, Tar};
use sandbox_engine::guest_update::{GuestUpdateCalls, VolumeHelper};
use sandbox_engine::refusals::Answer;
use sandbox_engine::{Dialect, refusals};
use serde_json::{Value, json};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::body;
use crate::client::{Api, root_cause};

impl Api {
    async fn create_container(
        &self,
        name: &str,
        platform: String,
        body: ContainerCreateBody,
    ) -> Result<Created> {
        let options = query::CreateContainerOptions { name: Some(name.into()), platform };
        match self.answer(self.docker.create_container(Some(options), body).await)? {
            Ok(json) => Ok(Created::New(
                json["Id"].as_str().ok_or_else(|| refusals::unreadable("create"))?.into(),
            )),
            Err(reason) => refusals::of_create(&reason),
        }
    }
}

#[async_trait]
impl GuestUpdateCalls for Api {
    async fn dialect(&self) -> Result<Dialect> {
        Api::dialect(self).await
    }

    async fn stat(&self, id: &str, path: &str) -> Option<Value> {
        let options = query::ContainerArchiveInfoOptions { path: path.into() };
        let stat = self.docker.get_container_archive_info(id, Some(options)).await.ok()?;
        Some(json!({ "size": stat.size, "mode": stat.file_mode, "mtime": stat.modification_time }))
    }

    async fn create_helper(&self, helper: &VolumeHelper) -> Result<Created> {
        self.create_container(&helper.name, String::new(), body::helper(helper)).await
    }
}

#[async_trait]
impl Archives for Api {
    async fn make(&self, plan: &Plan, guest_dir: GuestDirectory<'_>) -> Result<Created> {
        let platform = plan.settings.platform.as_ref().map(ToString::to_string).unwrap_or_default();
        let body = body::container(plan, guest_dir, self.dialect().await?, &self.links)?;
        self.create_container(&plan.name, platform, body).await
    }

    async fn export(&self, id: &str, path: &str) -> Result<Option<Tar>> {
        let options = query::DownloadFromContainerOptions { path: path.into() };
        let mut chunks = Box::pin(self.docker.download_from_container(id, Some(options)));
        let first = match chunks.next().await.transpose() {
            Err(ApiError::DockerResponseServerError { status_code, message })
                if status_code == 404 || refusals::is_missing_path(&message) =>
            {
                return Ok(None);
            }
            first => first.map_err(|error| self.failed("cp", &root_cause(&error)))?,
        };
        let chunks = stream::iter(first.map(Ok)).chain(chunks.map_err(io::Error::other));
        Ok(Some(Box::pin(StreamReader::new(chunks))))
    }

    async fn import(
        &self,
        id: &str,
        path: &str,
        tar: Tar,
        clash: OnTypeConflict,
    ) -> Result<Answer> {
        let options = query::UploadToContainerOptions {
            path: path.into(),
            no_overwrite_dir_non_dir: Some((clash == OnTypeConflict::Fail).to_string()),
            // True would give all to the container's user, and it is Podman's default.
            copy_uidgid: Some("false".into()),
        };
        let body = bollard::body_try_stream(ReaderStream::with_capacity(tar, BUFFER_SIZE));
        Ok(self.answer(self.docker.upload_to_container(id, Some(options), body).await)?.map(drop))
    }
}
