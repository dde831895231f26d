//! The `api` runtime: Docker or Podman through its API. Internal to `sandbox`: not a stable API.

mod archives;
mod body;
#[cfg(target_os = "linux")]
mod direct;
mod logins;
mod pull;
mod roots;
mod volumes;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::errors::Error as ApiError;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters as query;
use bollard::{API_DEFAULT_VERSION, Docker};
use futures_util::{StreamExt, TryStreamExt};
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Engine, GuestFiles, ImageCopy, Images, OnProgress, Roots, StartOptions, Stream, Volumes,
};
use sandbox_domain::runtime::capabilities::{
    Capabilities, EngineAddress, ImageFacts, RuntimeTraits,
};
use sandbox_domain::runtime::hardware::Platform;
use sandbox_domain::runtime::image_contents::ImageContents;
use sandbox_domain::runtime::instance::{Created, Diagnosis, HostMount, Instance, Started, State};
use sandbox_domain::settings::Runtime;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_engine::{
    Dialect, PING, STOP_GRACE_SECONDS, answers, container, creating, discovery, guest_update,
    nesting, peeking, refusals, seeding,
};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio_util::compat::TokioAsyncReadCompatExt;
use tokio_util::io::StreamReader;

/// The use cases keep the deadlines. bollard's own would cut a slow pull short.
const CLIENT_TIMEOUT_SECONDS: u64 = 24 * 60 * 60;

pub const TRAITS: RuntimeTraits = sandbox_engine::traits(Runtime::Api);

pub struct Api {
    docker: Docker,
    host: String,
    dialect: OnceCell<Dialect>,
    links: PathBuf,
    caller: Arc<Caller>,
}

/// The addresses to try, in order. `recorded` is where a task was last seen: only the environment overrides it.
fn hosts(caller: &Caller, recorded: Option<&str>) -> Vec<String> {
    let one = discovery::host_from_environment(caller)
        .or(recorded.map(String::from))
        .or_else(|| discovery::chosen_host(caller));
    one.map_or_else(|| discovery::usual_hosts(caller), |host| vec![host])
}

/// Whether there is an address to try.
pub fn is_present(caller: &Caller) -> bool {
    hosts(caller, None).iter().any(|host| supports(host))
}

/// Whether this adapter speaks the address's protocol.
fn supports(host: &str) -> bool {
    ["unix://", "tcp://", "http://", "https://"].iter().any(|scheme| host.starts_with(scheme))
}

impl Api {
    /// The first engine that answers. `links` is a private directory for paths that Podman cannot spell.
    pub async fn reach(
        caller: &Arc<Caller>,
        recorded: Option<&str>,
        links: PathBuf,
    ) -> Result<Self> {
        let mut failure = None;
        for host in hosts(caller, recorded) {
            let name = format!("the engine at {host}");
            let error = match tokio::time::timeout(PING, connect(caller, &host)).await {
                Ok(Ok(docker)) => {
                    return Ok(Self {
                        docker,
                        host,
                        dialect: OnceCell::new(),
                        links,
                        caller: caller.clone(),
                    });
                }
                Ok(Err(reason)) => refusals::unreachable(&name, &reason),
                Err(_) => refusals::silent(&name),
            };
            failure.get_or_insert(error);
        }
        let hint = "start Docker or `podman system service`, or set DOCKER_HOST";
        Err(failure.unwrap_or_else(|| {
            Error::new(ErrorKind::EngineUnavailable, "no engine's API socket was found", hint)
        }))
    }

    /// The engine's JSON, or its reason for refusing. bollard's types reject some of Podman's answers, so those are read raw.
    fn answer(
        &self,
        result: Result<impl serde::Serialize, ApiError>,
    ) -> Result<Result<Value, String>> {
        match result {
            Ok(typed) => Ok(Ok(serde_json::to_value(typed).unwrap_or_default())),
            Err(ApiError::JsonDataError { contents, .. }) => {
                Ok(Ok(serde_json::from_str(&contents).unwrap_or_default()))
            }
            Err(ApiError::DockerResponseServerError { message, .. }) => Ok(Err(message)),
            Err(error) => Err(refusals::unreachable(
                &format!("the engine at {}", self.host),
                &describe(&error),
            )
            .caused_by(error)),
        }
    }

    fn failed(&self, what: &str, reason: &str) -> Error {
        Error::new(
            ErrorKind::EngineUnavailable,
            format!("the engine at {} refused `{what}`: {reason}", self.host),
            "see the engine's log, and try again",
        )
        .caused_by_words(reason)
    }

    async fn info(&self) -> Result<Value> {
        self.answer(self.docker.info().await)?.map_err(|reason| self.failed("info", &reason))
    }

    async fn dialect(&self) -> Result<Dialect> {
        let ask = async || Ok(answers::dialect_from_info(&self.info().await?));
        self.dialect.get_or_try_init(ask).await.copied()
    }
}

/// bollard names no API version in its requests, so the engine uses its own. That is as it should be:
/// under an old one, Docker would treat read-only mounts otherwise, and new engines refuse the oldest.
async fn connect(caller: &Caller, host: &str) -> Result<Docker, String> {
    let docker = client(caller, host)?;
    docker.ping().await.map(|_| docker).map_err(|error| describe(&error))
}

fn client(caller: &Caller, host: &str) -> Result<Docker, String> {
    let wants_tls = host.starts_with("https://") || caller.variable("DOCKER_TLS_VERIFY").is_some();
    let docker = match host {
        _ if !supports(host) => {
            return Err(
                "the api runtime cannot speak to that kind of address, but the cli runtime can"
                    .into(),
            );
        }
        _ if discovery::is_local(host) => {
            Docker::connect_with_unix(host, CLIENT_TIMEOUT_SECONDS, API_DEFAULT_VERSION)
        }
        _ if wants_tls => {
            let dir = caller
                .variable("DOCKER_CERT_PATH")
                .map(PathBuf::from)
                .or_else(|| Some(caller.home.as_ref()?.join(".docker")))
                .unwrap_or_default();
            let [key, certificate, authority] =
                ["key.pem", "cert.pem", "ca.pem"].map(|name| dir.join(name));
            Docker::connect_with_ssl(
                host,
                &key,
                &certificate,
                &authority,
                CLIENT_TIMEOUT_SECONDS,
                API_DEFAULT_VERSION,
            )
        }
        _ => Docker::connect_with_http(host, CLIENT_TIMEOUT_SECONDS, API_DEFAULT_VERSION),
    };
    docker.map_err(|error| describe(&error))
}

fn filters(labels: &Labels) -> HashMap<String, Vec<String>> {
    let pairs = labels.iter().map(|(key, value)| format!("{key}={value}"));
    HashMap::from([("label".into(), pairs.collect())])
}

/// The innermost cause, which is the one that says something.
fn describe(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

#[async_trait]
impl Engine for Api {
    fn traits(&self) -> RuntimeTraits {
        TRAITS
    }

    fn place(&self) -> EngineAddress {
        EngineAddress { runtime: Runtime::Api, endpoint: self.host.clone(), owner: None }
    }

    async fn probe(&self) -> Result<Capabilities> {
        let info = self.info().await?;
        let dialect = *self.dialect.get_or_init(async || answers::dialect_from_info(&info)).await;
        let inspect =
            async |id: &str| self.answer(self.docker.inspect_container(id, None).await).ok()?.ok();
        let sharing = nesting::sharing(&self.caller, &self.host, inspect).await;
        answers::capabilities(&info, TRAITS, dialect, sharing)
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        creating::create(self, self.dialect().await?, plan, guest).await
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let options = query::ListContainersOptions {
            all: true,
            filters: Some(filters(labels)),
            ..Default::default()
        };
        let json = self
            .answer(self.docker.list_containers(Some(options)).await)?
            .map_err(|reason| self.failed("list", &reason))?;
        json.as_array()
            .ok_or_else(|| refusals::unreadable("list"))?
            .iter()
            .map(answers::instance)
            .collect()
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        match self.answer(self.docker.inspect_container(id, None).await)? {
            Ok(json) => answers::instance(&json).map(Some),
            Err(reason) if refusals::is_gone(&reason) => Ok(None),
            Err(reason) => Err(self.failed("inspect", &reason)),
        }
    }

    async fn host_mounts(&self, id: &str) -> Result<Vec<HostMount>> {
        match self.answer(self.docker.inspect_container(id, None).await)? {
            Ok(json) => answers::host_mounts(&json),
            Err(reason) => Err(self.failed("inspect", &reason)),
        }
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
            // Whatever else it has become, attaching will tell.
            let _ = self.answer(self.docker.unpause_container(id).await)?;
        } else if let Err(reason) = self.answer(self.docker.start_container(id, None).await)? {
            return refusals::of_start(&reason);
        }
        Ok(Started::Running(id.clone()))
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        #[cfg(target_os = "linux")]
        if direct::may_be_open(&self.host).await
            && let Ok(container) = self.answer(self.docker.inspect_container(id, None).await)?
            && let Some(socket) = direct::connect(&container).await
        {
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
        let failed = |error: ApiError| self.failed("exec", &describe(&error));
        let exec = self.docker.create_exec(id, config).await.map_err(failed)?;
        let options = StartExecOptions { output_capacity: Some(256 << 10), ..Default::default() };
        let StartExecResults::Attached { output, input } =
            self.docker.start_exec(&exec.id, Some(options)).await.map_err(failed)?
        else {
            return Err(refusals::unreadable("exec"));
        };
        // The bridge writes to stderr only as it gives up.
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
        let (stats, lines) = tokio::join!(
            stats.next(),
            self.docker
                .logs(id, Some(options))
                .take(5)
                .map_ok(|line| line.to_string())
                .try_collect::<String>()
        );
        let pids = stats
            .and_then(|stats| self.answer(stats).ok()?.ok()?["pids_stats"]["current"].as_u64());
        Diagnosis { pids, log: lines.unwrap_or_default() }
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let stop = async || {
            let options =
                query::StopContainerOptions { t: Some(STOP_GRACE_SECONDS), ..Default::default() };
            Ok::<_, Error>(
                self.answer(self.docker.stop_container(id, Some(options)).await)?
                    .err()
                    .filter(|reason| !refusals::is_gone(reason)),
            )
        };
        if stop().await?.is_none() {
            return Ok(());
        }
        // Podman does not stop a paused container.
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

    fn volumes(&self) -> Option<&dyn Volumes> {
        Some(self)
    }
}

#[async_trait]
impl Images for Api {
    async fn describe(&self, name: &str) -> Result<ImageFacts> {
        match self.answer(self.docker.inspect_image(name).await)? {
            Ok(json) => answers::image(&json),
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

    async fn look_into(&self, helper: &Plan, image: &ImageFacts) -> Result<ImageContents> {
        peeking::look_into(self, helper, image).await
    }

    async fn copy(&self, copying: &ImageCopy<'_>, progress: OnProgress) -> Result<()> {
        seeding::copy(self, copying, progress).await
    }
}
