//! The `cli` runtime: Docker or Podman through its own program. Internal to `sandbox`: not a stable API.
//!
//! Start at `impl Engine for Cli` below. `arguments` turns a plan into flags, and `program` runs the calls.

mod archives;
mod arguments;
mod client;
#[cfg(target_os = "linux")]
mod monitor;
mod networks;
mod program;
mod raw_flags;
mod roots;
mod volumes;

use std::time::Duration;

use async_trait::async_trait;
use sandbox_domain::build::Build;
use sandbox_domain::mounts::engine_paths::EnginePaths;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Builder, Engine, EngineBuilder, GuestFiles, ImageCopy, Images, Networks, OnProgress, Roots,
    StartOptions, Stream, Volumes,
};
use sandbox_domain::runtime::capabilities::{
    Capabilities, EngineAddress, ImageFacts, RawFlags, RuntimeTraits,
};
use sandbox_domain::runtime::hardware::Platform;
use sandbox_domain::runtime::image_contents::ImageContents;
use sandbox_domain::runtime::instance::{Created, Diagnosis, HostMount, Instance, Started, State};
use sandbox_domain::settings::Runtime;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Progress, Result};
use sandbox_engine::{
    Dialect, PING_TIMEOUT, STOP_GRACE_SECONDS, container, create, engine_paths, guest_update,
    image_contents, refusals, responses, seed,
};

pub use arguments::equivalent_run;
pub use client::Cli;
use client::first_entry;
pub use program::find;

/// How long a pull may print nothing. It is long, since the program shows no progress within a layer.
const PULL_STALL_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// How many ids one `inspect` is given, to keep its command line short.
const MAX_IDS_PER_INSPECT: usize = 1000;

pub const TRAITS: RuntimeTraits = RuntimeTraits {
    drives_program: true,
    second_route_to: Some(Runtime::Api),
    ..sandbox_engine::traits(Runtime::Cli)
};

#[async_trait]
impl Engine for Cli {
    fn traits(&self) -> RuntimeTraits {
        TRAITS
    }

    fn address(&self) -> EngineAddress {
        EngineAddress {
            runtime: Runtime::Cli,
            endpoint: self.program.path.display().to_string(),
            owner: None,
        }
    }

    async fn probe(&self) -> Result<Capabilities> {
        let text = self.stdout("info", ["info", "--format", "{{json .}}"]).await?;
        let inspect = async |id: &str| self.inspection("container", id).await.ok();
        let sharing = match self.address().await? {
            Some(host) => engine_paths::sharing(&self.program.caller, &host, inspect).await,
            None => EnginePaths::All,
        };
        let info = serde_json::from_str(&text).unwrap_or_default();
        responses::capabilities(&info, TRAITS, self.server, sharing)
    }

    fn read_flags(&self, flags: &[String]) -> RawFlags {
        raw_flags::read(flags)
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        create::create(self, self.syntax().server, plan, guest).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let listing = self.names(&["ps", "--all", "--no-trunc"], labels).await?;
        let ids: Vec<&str> = listing.split_whitespace().collect();
        if !ids.iter().all(|id| id.len() >= 12 && id.chars().all(|c| c.is_ascii_hexdigit())) {
            return Err(refusals::unreadable("ps"));
        }
        let mut instances = Vec::new();
        for ids in ids.chunks(MAX_IDS_PER_INSPECT) {
            instances.extend(self.inspect_all(ids).await?);
        }
        Ok(instances)
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        Ok(self.inspect_all(&[id]).await?.pop())
    }

    async fn host_mounts(&self, id: &str) -> Result<Vec<HostMount>> {
        responses::host_mounts(&self.inspection("container", id).await?)
    }

    async fn promote(&self, id: &str, name: &str, _: &StartOptions) -> Result<Started> {
        match self.program.run(["rename", id, name]).await? {
            Ok(_) => Ok(Started::Running(id.into())),
            Err(reason) if refusals::is_gone(&reason) => Ok(Started::Gone),
            Err(reason) => Err(self.failed("rename", &reason)),
        }
    }

    async fn start(&self, instance: &Instance, options: &StartOptions) -> Result<Started> {
        let id = &instance.id;
        guest_update::before_start(self, instance, &options.guest).await?;
        let verb = if instance.state == State::Paused { "unpause" } else { "start" };
        match self.detached_program().run([verb, id]).await? {
            // If it is no longer paused, attaching will show what it has become.
            Err(reason) if instance.state != State::Paused => refusals::of_start(&reason),
            _ => Ok(Started::Running(id.clone())),
        }
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        let keys =
            if self.client == Dialect::Podman { String::new() } else { container::detach_keys() };
        let exec = ["exec", "--interactive", &format!("--detach-keys={keys}"), id];
        self.detached_program().stream(exec.into_iter().chain(container::CONNECT))
    }

    async fn diagnose(&self, id: &str) -> Diagnosis {
        let (stats, logs) = tokio::join!(
            self.program.run(["stats", "--no-stream", "--format", "{{.PIDs}}", id]),
            self.program.follow(["logs", "--tail", "5", id], PING_TIMEOUT, |_| {})
        );
        Diagnosis {
            pids: stats.ok().and_then(|text| text.ok()?.trim().parse().ok()),
            log: logs.ok().and_then(Result::ok).unwrap_or_default(),
        }
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let stop = ["stop", "-t", &STOP_GRACE_SECONDS.to_string(), id];
        if self.unless_gone(&stop).await?.is_ok() {
            return Ok(());
        }
        // Podman does not stop a paused container. If that was not the cause, the next stop says what is.
        let _ = self.program.run(["unpause", id]).await?;
        self.unless_gone(&stop).await?.map(drop).map_err(|reason| self.failed("stop", &reason))
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        let flags: &[&str] = match (force, self.client) {
            (false, _) => &[],
            (true, Dialect::Docker) => &["--force"],
            (true, Dialect::Podman) => &["--force", "--time=0"],
        };
        match self.unless_gone(&[&["rm", "--volumes"], flags, &[id]].concat()).await? {
            Ok(_) => Ok(true),
            Err(reason) => sandbox_engine::after_refused_removal(self, id, force, &reason).await,
        }
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(self)
    }

    #[cfg(target_os = "linux")]
    fn processes(&self) -> Option<&dyn sandbox_domain::ports::Processes> {
        (self.client == Dialect::Podman).then_some(self)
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

#[cfg(target_os = "linux")]
impl sandbox_domain::ports::Processes for Cli {
    fn resource_limits(&self, id: &str) -> Vec<sandbox_domain::runtime::rlimits::ResourceLimit> {
        monitor::rlimits(id)
    }
}

#[async_trait]
impl EngineBuilder for Cli {
    async fn build(&self, build: &Build, names: &[String], progress: OnProgress) -> Result<()> {
        sandbox_engine::build::run(
            &self.program.caller,
            &self.program.path,
            &[],
            build,
            names,
            progress,
        )
        .await
    }
}

#[async_trait]
impl Images for Cli {
    async fn describe(&self, name: &str) -> Result<ImageFacts> {
        match self.program.run(["image", "inspect", name]).await? {
            Ok(text) => responses::image(&first_entry(&text)?),
            Err(reason) if refusals::is_missing_image(&reason) => {
                Err(refusals::missing_image(name))
            }
            Err(reason) => Err(self.failed("image inspect", &reason)),
        }
    }

    async fn survey_image(&self, helper: &Plan, image: &ImageFacts) -> Result<ImageContents> {
        image_contents::survey_image(self, helper, image).await
    }

    async fn copy(&self, copying: &ImageCopy<'_>, progress: OnProgress) -> Result<()> {
        seed::copy(self, copying, progress).await
    }

    async fn pull(
        &self,
        name: &str,
        platform: Option<&Platform>,
        progress: OnProgress,
    ) -> Result<()> {
        let flag = platform.map(|platform| format!("--platform={platform}"));
        let activity = format!("pulling {name}");
        progress(Progress::new(&activity, 0, None, false));
        let arguments = ["pull"].into_iter().chain(flag.as_deref()).chain([name]);
        let report =
            |line: &str| progress(Progress::new(&format!("{activity}: {line}"), 0, None, false));
        let pulled = self.program.follow(arguments, PULL_STALL_TIMEOUT, report).await;
        progress(Progress::new(&activity, 0, None, true));
        pulled?.map(drop).map_err(|reason| refusals::failed_pull(name, &reason))
    }
}
