//! Finding the engine's API, connecting to it, and reading its responses.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use bollard::errors::Error as ApiError;
use bollard::{API_DEFAULT_VERSION, Docker};
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_engine::refusals::Answer;
use sandbox_engine::{Dialect, PING_TIMEOUT, discovery, refusals, responses};
use serde_json::Value;
use tokio::sync::OnceCell;

/// bollard's own timeout, set too long to matter. The core keeps the deadlines, and this would cut a slow pull short.
const CLIENT_TIMEOUT_SECONDS: u64 = 24 * 60 * 60;

/// A connection to an engine's API.
pub struct Api {
    pub(crate) docker: Docker,
    pub(crate) host: String,
    pub(crate) dialect: OnceCell<Dialect>,
    /// A private directory for links to paths that Podman cannot spell.
    pub(crate) links: PathBuf,
    pub(crate) caller: Arc<Caller>,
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
    /// Connects to the first engine that answers.
    pub async fn reach(
        caller: &Arc<Caller>,
        recorded: Option<&str>,
        links: PathBuf,
    ) -> Result<Self> {
        let mut failure = None;
        for host in hosts(caller, recorded) {
            let name = format!("the engine at {host}");
            let error = match tokio::time::timeout(PING_TIMEOUT, connect(caller, &host)).await {
                Ok(Ok(docker)) => {
                    let caller = caller.clone();
                    return Ok(Self { docker, host, dialect: OnceCell::new(), links, caller });
                }
                Ok(Err(reason)) => refusals::unreachable(&name, &reason),
                Err(_) => refusals::no_answer(&name),
            };
            tracing::debug!(%error, "an engine did not answer");
            failure.get_or_insert(error);
        }
        let hint = "start Docker or `podman system service`, or set DOCKER_HOST";
        Err(failure.unwrap_or_else(|| {
            Error::new(ErrorKind::EngineUnavailable, "no engine's API socket was found", hint)
        }))
    }

    /// The engine's JSON, or its reason for refusing. bollard's types reject some of Podman's answers, so those are read raw.
    pub(crate) fn answer(
        &self,
        result: Result<impl serde::Serialize, ApiError>,
    ) -> Result<Answer<Value>> {
        match result {
            Ok(typed) => Ok(Ok(serde_json::to_value(typed).unwrap_or_default())),
            Err(ApiError::JsonDataError { contents, .. }) => {
                Ok(Ok(serde_json::from_str(&contents).unwrap_or_default()))
            }
            Err(ApiError::DockerResponseServerError { message, .. }) => Ok(Err(message)),
            Err(error) => Err(refusals::unreachable(
                &format!("the engine at {}", self.host),
                &root_cause(&error),
            )
            .caused_by(error)),
        }
    }

    pub(crate) fn failed(&self, what: &str, reason: &str) -> Error {
        Error::new(
            ErrorKind::EngineUnavailable,
            format!("the engine at {} refused `{what}`: {reason}", self.host),
            "see the engine's log, and try again",
        )
        .caused_by_text(reason)
    }

    /// The engine's JSON for the call `what`, where any refusal is an error.
    pub(crate) fn json(
        &self,
        what: &str,
        result: Result<impl serde::Serialize, ApiError>,
    ) -> Result<Value> {
        self.answer(result)?.map_err(|reason| self.failed(what, &reason))
    }

    pub(crate) async fn dialect(&self) -> Result<Dialect> {
        let ask = async || {
            Ok(responses::dialect_from_info(&self.json("info", self.docker.info().await)?))
        };
        self.dialect.get_or_try_init(ask).await.copied()
    }
}

/// Connects, and pings the engine.
///
/// bollard names no API version in its requests, so the engine uses its own. That is as it should be:
/// under an old one, Docker would treat read-only mounts otherwise, and new engines refuse the oldest.
async fn connect(caller: &Caller, host: &str) -> Result<Docker, String> {
    let docker = client(caller, host)?;
    docker.ping().await.map(|_| docker).map_err(|error| root_cause(&error))
}

fn client(caller: &Caller, host: &str) -> Result<Docker, String> {
    let wants_tls = host.starts_with("https://") || caller.variable("DOCKER_TLS_VERIFY").is_some();
    if !supports(host) {
        return Err(
            "the api runtime cannot speak to that kind of address, but the cli runtime can".into(),
        );
    }
    let (timeout, version) = (CLIENT_TIMEOUT_SECONDS, API_DEFAULT_VERSION);
    let docker = if discovery::is_local(host) {
        Docker::connect_with_unix(host, timeout, version)
    } else if wants_tls {
        let dir = caller
            .variable("DOCKER_CERT_PATH")
            .map(PathBuf::from)
            .or_else(|| Some(caller.home.as_ref()?.join(".docker")))
            .unwrap_or_default();
        let [key, certificate, authority] =
            ["key.pem", "cert.pem", "ca.pem"].map(|name| dir.join(name));
        Docker::connect_with_ssl(host, &key, &certificate, &authority, timeout, version)
    } else {
        Docker::connect_with_http(host, timeout, version)
    };
    docker.map_err(|error| root_cause(&error))
}

pub fn filters(labels: &Labels) -> HashMap<String, Vec<String>> {
    let pairs = labels.iter().map(|(key, value)| format!("{key}={value}"));
    HashMap::from([("label".into(), pairs.collect())])
}

/// The message of the innermost cause, which is the one that says something.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
