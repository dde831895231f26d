//! Starts a background job in a process of its own.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;

use sandbox_core::SandboxAddress;
use sandbox_domain::settings::Choices;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::units::TimeSpan;
use sandbox_domain::state::identity::Identity;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::host::LocalHost;

/// The last argument of a job's process. A helper program that gets it must call [`run_background_job`](super::run::run_background_job).
pub const BACKGROUND_ARGUMENT: &str = "__background";
/// How much of what a job writes to stderr is quoted.
const MAX_STDERR: u64 = 2048;

/// The variables that decide which engine is reached. A helper gets no others, so it holds no secret.
pub const ENGINE_VARIABLES: [&str; 22] = [
    "AWS_PROFILE",
    "AWS_REGION",
    "CLOUDSDK_CONFIG",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "CONTAINER_CONNECTION",
    "CONTAINER_HOST",
    "DOCKER_API_VERSION",
    "DOCKER_CERT_PATH",
    "DOCKER_CONFIG",
    "DOCKER_CONTEXT",
    "DOCKER_HOST",
    "DOCKER_TLS_VERIFY",
    "HOME",
    "KUBECONFIG",
    "KUBERNETES_SERVICE_HOST",
    "KUBERNETES_SERVICE_PORT",
    "SSH_AUTH_SOCK",
    "TMPDIR",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
];

/// What a background job does.
#[derive(Serialize, Deserialize)]
pub enum Work {
    Relay {
        socket: String,
        destination: Box<SandboxAddress>,
    },
    Reap {
        keep_stopped: TimeSpan,
    },
    /// Serves a service's ports, each at a port of the loopback.
    Publish {
        address: Box<SandboxAddress>,
        ports: Vec<(u16, u16)>,
    },
    /// Carries what private sandboxes have left in their git directories, and removes their networks and volumes.
    Recover {
        has_services: bool,
    },
    #[cfg(feature = "gate")]
    Gate,
}

/// All that a background job needs to know. It reads this from stdin, as JSON, up to the end.
#[derive(Serialize, Deserialize)]
pub struct BackgroundJob {
    pub state_dir: PathBuf,
    pub identity: Identity,
    pub choices: Choices,
    pub work: Work,
}

/// The program that runs background jobs, and the caller whose [`ENGINE_VARIABLES`] it gets.
#[derive(Clone)]
pub struct Helper {
    pub program: PathBuf,
    /// What comes before [`BACKGROUND_ARGUMENT`].
    pub arguments: Vec<OsString>,
    pub caller: Arc<Caller>,
}

impl BackgroundJob {
    /// A job that needs none of the caller's settings.
    pub fn new(host: &LocalHost, identity: &Identity, work: Work) -> Self {
        let state_dir = host.state_dir.clone();
        Self { state_dir, identity: identity.clone(), choices: Choices::default(), work }
    }

    /// Starts `helper` on it. Failure costs only speed or tidiness, so it is no error.
    pub fn detach(&self, helper: &Helper) {
        if let Err(error) = self.start(helper) {
            tracing::debug!(%error, "a background job did not start");
        }
    }

    /// Starts `helper` on it. The receiver gets the cause if the job fails while this process lives.
    pub fn start(&self, helper: &Helper) -> io::Result<oneshot::Receiver<String>> {
        self.start_held(helper).map(|(_, failure)| failure)
    }

    /// As [`start`](Self::start), but the job begins only when the pipe is dropped, or this process ends.
    pub fn start_held(
        &self,
        helper: &Helper,
    ) -> io::Result<(Option<ChildStdin>, oneshot::Receiver<String>)> {
        let names = ENGINE_VARIABLES.into_iter().chain(["PATH", "LD_LIBRARY_PATH"]);
        let mut child = Command::new(&helper.program)
            .args(&helper.arguments)
            .arg(BACKGROUND_ARGUMENT)
            .current_dir("/")
            .env_clear()
            .envs(names.filter_map(|name| Some((name, helper.caller.variable(name)?))))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut pipe = child.stdin.take();
        if let Some(stdin) = &mut pipe
            && let Err(error) = stdin.write_all(&serde_json::to_vec(self)?)
        {
            tracing::debug!(%error, "a background job ended before it read its input");
        }
        let (sender, receiver) = oneshot::channel();
        // The wait also spares a caller that lives long a zombie. By then, nobody may be listening.
        let wait = move || failure_of(child).map(|cause| sender.send(cause));
        std::thread::Builder::new().stack_size(64 << 10).spawn(wait)?;
        Ok((pipe, receiver))
    }
}

/// Waits for a job's process to end. If it failed, gives its exit status and what it wrote to stderr.
fn failure_of(mut child: Child) -> Option<String> {
    let mut text = Vec::new();
    if let Some(stderr) = child.stderr.take() {
        // What could be read is still worth quoting.
        let _ = stderr.take(MAX_STDERR).read_to_end(&mut text);
    }
    let status = child.wait().ok().filter(|status| !status.success())?;
    Some(format!("{} ({status})", String::from_utf8_lossy(&text).trim()).trim().into())
}
