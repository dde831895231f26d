//! The `api` runtime: Docker or Podman through its API. Internal to `sandbox`: not a stable API.
//!
//! Start at `impl Engine for Api` below. `body` turns a plan into a container, and `client` makes the connection.
//!
//! A stream to a guest usually needs an exec. Root on Docker's own machine needs none: `guest_socket` connects to the
//! guest's socket through `/proc/PID/root`. It follows no link there, and checks that the listener is in the container.
//! It does this only if the daemon itself answers at `DOCKER_HOST`, since a proxy in front of the daemon may be there
//! to monitor calls.

mod archives;
mod body;
mod build;
mod client;
#[cfg(target_os = "linux")]
mod guest_socket;
mod logins;
mod networks;
mod pull;
mod roots;
mod volumes;

use std::io;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::errors::Error as ApiError;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters as query;
use futures_util::{StreamExt, TryStreamExt};
use sandbox_domain::Result;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Builder, Engine, GuestFiles, ImageCopy, Images, Networks, OnProgress, Roots, StartOptions,
    Stream, Volumes,
};
use sandbox_domain::runtime::capabilities::{
    Capabilities, EngineAddress, ImageFacts, RuntimeTraits,
};
use sandbox_domain::runtime::hardware::Platform;
use sandbox_domain::runtime::image_contents::ImageContents;
use sandbox_domain::runtime::instance::{Created, Diagnosis, HostMount, Instance, Started, State};
use sandbox_domain::settings::Runtime;
use sandbox_domain::state::identity::Labels;
use sandbox_engine::{
    STOP_GRACE_SECONDS, container, create, engine_paths, guest_update, image_contents, refusals,
    responses, seed,
};
use tokio_util::compat::TokioAsyncReadCompatExt;
use tokio_util::io::StreamReader;

pub use client::{Api, is_present};
use client::{filters, root_cause};

pub const TRAITS: RuntimeTraits = sandbox_engine::traits(Runtime::Api);

#[async_trait]
impl Engine for Api {
    fn traits(&self) -> RuntimeTraits {
        TRAITS
    }

    fn address(&self) -> EngineAddress {
        EngineAddress { runtime: Runtime::Api, endpoint: self.host.clone(), owner: None }
    }

    async fn probe(&self) -> Result<Capabilities> {
        let info = self.json("info", self.docker.info().await)?;
        let dialect = *self.dialect.get_or_init(async || responses::dialect_from_info(&info)).await;
        let inspect =
            async |id: &str| self.answer(self.docker.inspect_container(id, None).await).ok()?.ok();
        let sharing = engine_paths::sharing(&self.caller, &self.host, inspect).await;
        responses::capabilities(&info, TRAITS, dialect, sharing)
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        create::create(self, self.dialect().await?, plan, guest).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let options = query::ListContainersOptions {
            all: true,
            filters: Some(filters(labels)),
            ..Default::default()
        };
        let json = self.json("list", self.docker.list_containers(Some(options)).await)?;
        let entries = json.as_array().ok_or_else(|| refusals::unreadable("list"))?;
        entries.iter().map(responses::instance).collect()
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        match self.answer(self.docker.inspect_container(id, None).await)? {
            Ok(json) => responses::instance(&json).map(Some),
            Err(reason) if refusals::is_gone(&reason) => Ok(None),
            Err(reason) => Err(self.failed("inspect", &reason)),
        }
    }

    async fn host_mounts(&self, id: &str) -> Result<Vec<HostMount>> {
        responses::host_mounts(
            &self.json("inspect", self.docker.inspect_container(id, None).await)?,
        )
    }

    async fn promote(&self, id: &str, name: &str, _: &StartOptions) -> Result<Started> {
        let options = query::RenameContainerOptions { name: name.into() };
        match self.answer(self.docker.rename_container(id, options).await)? {
            Ok(_) => Ok(Started::Running(id.into())),
            Err(reason) if refusals::is_gone(&reason) => Ok(Started::Gone),
            Err(reason) => Err(self.failed("rename", &reason)),
        }
    }

    async fn start(&self, instance: &Instance, options: &StartOptions) -> Result<Started> {
        let id = &instance.id;
        guest_update::before_start(self, instance, &options.guest).await?;
        if instance.state == State::Paused {
            // If it is no longer paused, attaching will show what it has become.
            let _ = self.answer(self.docker.unpause_container(id).await)?;
        } else if let Err(reason) = self.answer(self.docker.start_container(id, None).await)? {
            return refusals::of_start(&reason);
        }
        Ok(Started::Running(id.clone()))
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        #[cfg(target_os = "linux")]
        if guest_socket::is_allowed(&self.host).await
            && let Ok(container) = self.answer(self.docker.inspect_container(id, None).await)?
            && let Some(socket) = guest_socket::connect(&container).await
        {
            tracing::debug!(id, "connected to the guest's own socket");
            return Ok(Box::pin(socket.compat()));
        }
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            detach_keys: Some(container::detach_keys()),
            cmd: Some(container::CONNECT.map(String::from).into()),
            ..Default::default()
        };
        let failed = |error: ApiError| self.failed("exec", &root_cause(&error));
        let exec = self.docker.create_exec(id, config).await.map_err(failed)?;
        let options = StartExecOptions { output_capacity: Some(256 << 10), ..Default::default() };
        let StartExecResults::Attached { output, input } =
            self.docker.start_exec(&exec.id, Some(options)).await.map_err(failed)?
        else {
            return Err(refusals::unreadable("exec"));
        };
        // `guest connect` writes to stderr only as it gives up.
        let output = output.map(|chunk| match chunk.map_err(io::Error::other)? {
            LogOutput::StdErr { message } => {
                Err(io::Error::other(String::from_utf8_lossy(&message).trim().to_owned()))
            }
            chunk => Ok(chunk.into_bytes()),
        });
        Ok(Box::pin(tokio::io::join(StreamReader::new(output), input).compat()))
    }

    async fn diagnose(&self, id: &str) -> Diagnosis {
        let mut stats =
            self.docker.stats(id, Some(query::StatsOptions { stream: false, one_shot: true }));
        let options = query::LogsOptions {
            stdout: true,
            stderr: true,
            tail: "5".into(),
            ..Default::default()
        };
        let lines = self.docker.logs(id, Some(options)).take(5).map_ok(|line| line.to_string());
        let (stats, lines) = tokio::join!(stats.next(), lines.try_collect::<String>());
        let pids = stats
            .and_then(|stats| self.answer(stats).ok()?.ok()?["pids_stats"]["current"].as_u64());
        Diagnosis { pids, log: lines.unwrap_or_default() }
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let stop = async || {
            let options =
                query::StopContainerOptions { t: Some(STOP_GRACE_SECONDS), ..Default::default() };
            let answer = self.answer(self.docker.stop_container(id, Some(options)).await);
            answer.map(|answer| answer.err().filter(|reason| !refusals::is_gone(reason)))
        };
        if stop().await?.is_none() {
            return Ok(());
        }
        // Podman does not stop a paused container. If that was not the cause, the next stop says what is.
        let _ = self.docker.unpause_container(id).await;
        stop().await?.map_or(Ok(()), |reason| Err(self.failed("stop", &reason)))
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        let options = query::RemoveContainerOptions { v: true, force, link: false };
        match self.answer(self.docker.remove_container(id, Some(options)).await)? {
            Err(reason) if !refusals::is_gone(&reason) => {
                sandbox_engine::after_refused_removal(self, id, force, &reason).await
            }
            _ => Ok(true),
        }
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(self)
    }

    fn roots(&self) -> Option<&dyn Roots> {
        Some(self)
    }

    fn networks(&self) -> Option<&dyn Networks> {
        Some(self)
    }

    fn builder(&self) -> Option<Builder<'_>> {
        Some(Builder::Whole(self))
    }

    fn volumes(&self) -> Option<&dyn Volumes> {
        Some(self)
    }
}

#[async_trait]
impl Images for Api {
    async fn describe(&self, name: &str) -> Result<ImageFacts> {
        match self.answer(self.docker.inspect_image(name).await)? {
            Ok(json) => responses::image(&json),
            Err(reason) if refusals::is_missing_image(&reason) => {
                Err(refusals::missing_image(name))
            }
            Err(reason) => Err(self.failed("image inspect", &reason)),
        }
    }

    async fn pull(
        &self,
        name: &str,
        platform: Option<&Platform>,
        progress: OnProgress,
    ) -> Result<()> {
        pull::pull(self, name, platform, progress).await
    }

    async fn survey_image(&self, helper: &Plan, image: &ImageFacts) -> Result<ImageContents> {
        image_contents::survey_image(self, helper, image).await
    }

    async fn copy(&self, copying: &ImageCopy<'_>, progress: OnProgress) -> Result<()> {
        seed::copy(self, copying, progress).await
    }
}
