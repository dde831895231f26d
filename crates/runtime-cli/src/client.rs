//! The engine behind a program: which dialects the two speak, and the calls that several ports need.
//!
//! The program is `engine_binary`, or else `docker` or `podman` on `PATH`, or else one in Docker's usual places. Podman
//! with `CONTAINER_CONNECTION` counts as remote, unless that connection is to a local socket.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use sandbox_domain::runtime::instance::Instance;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_engine::{Dialect, PING_TIMEOUT, discovery, refusals, responses};
use serde_json::Value;

use crate::arguments::FlagSyntax;
use crate::program::{CallResult, Program, find};

/// An engine that is reached through `docker` or `podman`.
pub struct Cli {
    pub(crate) program: Program,
    /// The program's own dialect, which decides the flags.
    pub(crate) client: Dialect,
    /// The dialect of the engine behind it: Docker's CLI can drive Podman.
    pub(crate) server: Dialect,
    pub(crate) client_major_version: u32,
}

impl Cli {
    /// Finds the program, and checks that its engine answers.
    pub async fn reach(caller: &Arc<Caller>, binary: Option<&Path>) -> Result<Self> {
        let program =
            Program { path: find(caller, binary)?, leaves_monitor: false, caller: caller.clone() };
        let name = program.path.display().to_string();
        let answer =
            tokio::time::timeout(PING_TIMEOUT, program.run(["version", "--format", "{{json .}}"]))
                .await
                .map_err(|_| refusals::no_answer(&name))??;
        let text = answer.map_err(|reason| {
            let error = refusals::unreachable(&format!("the engine of {name}"), &reason);
            // It is offered, not tried: a Docker that is down for a moment may hold the task.
            match find(caller, Some("podman".as_ref())) {
                Ok(podman) if binary.is_none() && podman != program.path => {
                    let hint = format!("use {{set engine_binary=podman}}, or {}", error.remedy());
                    error.with_hint(hint)
                }
                _ => error,
            }
        })?;
        let version: Value =
            serde_json::from_str(&text).map_err(|_| refusals::unreadable("version"))?;
        let client = responses::dialect(&serde_json::json!({ "Client": version["Client"] }));
        let major = version["Client"]["Version"]
            .as_str()
            .and_then(|text| text.split('.').next()?.parse().ok());
        Ok(Self {
            program,
            client,
            server: responses::dialect(&version),
            client_major_version: major.unwrap_or(u32::MAX),
        })
    }

    pub(crate) fn syntax(&self) -> FlagSyntax {
        FlagSyntax {
            client: self.client,
            server: self.server,
            has_bind_recursive: self.client == Dialect::Docker && self.client_major_version >= 25,
            adds_proxies: discovery::docker_settings(&self.program.caller).get("proxies").is_some(),
        }
    }

    pub(crate) fn failed(&self, what: &str, reason: &str) -> Error {
        Error::new(
            ErrorKind::EngineUnavailable,
            format!("`{} {what}` failed: {reason}", self.program.path.display()),
            "check that the engine runs, and try again",
        )
        .caused_by_text(reason)
    }

    /// The address of the program's engine. `None` for a Podman that is the engine itself.
    pub(crate) async fn address(&self) -> Result<Option<String>> {
        let caller = &self.program.caller;
        if self.client == Dialect::Docker {
            return Ok(discovery::chosen_host(caller)
                .or_else(|| Some("unix:///var/run/docker.sock".into())));
        }
        let Some(name) = caller.text("CONTAINER_CONNECTION") else {
            return Ok(caller.text("CONTAINER_HOST").map(String::from));
        };
        let listing =
            self.program.run(["system", "connection", "list", "--format", "json"]).await?;
        let known: Vec<Value> =
            listing.ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let connection = known.iter().find(|known| known["Name"] == name);
        let address = connection.and_then(|known| known["URI"].as_str());
        // One that cannot be looked up is not taken for this machine.
        Ok(Some(address.unwrap_or_default().into()))
    }

    /// The program, set up for a call that starts a process in a container and so may leave a monitor behind.
    pub(crate) fn detached_program(&self) -> Program {
        Program { leaves_monitor: self.client == Dialect::Podman, ..self.program.clone() }
    }

    /// The output of the call `what`, where any failure is an error.
    pub(crate) async fn stdout(
        &self,
        what: &str,
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<String> {
        self.program.run(arguments).await?.map_err(|reason| self.failed(what, &reason))
    }

    /// The JSON of one thing of this `kind`: a container or an image.
    pub(crate) async fn inspection(&self, kind: &str, name: &str) -> Result<Value> {
        first_entry(&self.stdout("inspect", [kind, "inspect", name]).await?)
    }

    /// Runs a call that has nothing to do if its container is gone.
    pub(crate) async fn unless_gone(&self, arguments: &[&str]) -> Result<CallResult> {
        Ok(self.program.run(arguments).await?.or_else(|reason| {
            if refusals::is_gone(&reason) { Ok(String::new()) } else { Err(reason) }
        }))
    }

    /// The output of a listing call, for all that has these labels.
    pub(crate) async fn names(&self, call: &[&str], labels: &Labels) -> Result<String> {
        let filters = labels.iter().map(|(key, value)| format!("--filter=label={key}={value}"));
        let arguments = call.iter().chain(&["--quiet"]).map(|word| word.to_string());
        self.stdout(call[0], arguments.chain(filters)).await
    }

    pub(crate) async fn inspect_all(&self, ids: &[&str]) -> Result<Vec<Instance>> {
        let arguments = ["container", "inspect"].iter().chain(ids);
        let (stdout, failure) =
            self.program.run_with_input(arguments, tokio::io::empty(), &[]).await?;
        // One that was removed since it was listed fails the call, which still describes the others.
        if let Some(reason) = failure.as_ref().filter(|reason| !refusals::is_gone(reason)) {
            return Err(self.failed("inspect", reason));
        }
        match serde_json::from_str::<Vec<Value>>(&stdout) {
            Ok(entries) => entries.iter().map(responses::instance).collect(),
            Err(_) if failure.is_some() && ids.len() == 1 => Ok(Vec::new()),
            Err(_) => Err(refusals::unreadable("inspect")),
        }
    }
}

/// The one entry of the list that an `inspect` prints.
pub fn first_entry(stdout: &str) -> Result<Value> {
    let entries = serde_json::from_str::<Vec<Value>>(stdout).unwrap_or_default();
    entries.into_iter().next().ok_or_else(|| refusals::unreadable("inspect"))
}
