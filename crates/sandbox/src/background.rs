//! Work that must not delay a command: the relay, and reaping now and then. And the gate, which must outlive its caller.
//!
//! A one-shot program hands it to a detached copy of itself. A library reaps in a task, and needs no relay.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox_copy::DiskCopies;
use sandbox_core::{Call, Context, Destination, Task};
use sandbox_domain::lifecycle::reap::SWEEP_INTERVAL;
use sandbox_domain::settings::Choices;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::units::TimeSpan;
use sandbox_domain::state::identity::{Identity, digest};
use sandbox_snapshots::DiskStores;
use serde::{Deserialize, Serialize};

use crate::engines::Adapters;
use crate::host::LocalHost;
use crate::{Manager, Reap, relay};

/// With this as its only argument, the helper program must call [`run_chore`].
pub const CHORE_ARGUMENT: &str = "__background";

/// macOS calls the hard limit on open files unlimited, and refuses a soft one above this.
const MAX_FILES_ON_MACOS: u64 = 10_240;

/// The variables that decide which engine is reached. A helper gets no others, so it holds no secret.
pub const ROUTING: [&str; 22] = [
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

#[derive(Serialize, Deserialize)]
pub enum Work {
    Relay {
        socket: String,
        destination: Box<Destination>,
    },
    Reap {
        keep_stopped: TimeSpan,
    },
    #[cfg(feature = "gate")]
    Gate,
}

#[derive(Serialize, Deserialize)]
pub struct Chore {
    pub state_dir: PathBuf,
    pub identity: Identity,
    pub choices: Choices,
    pub work: Work,
}

/// The program that does chores, and the caller whose way to the engine it takes.
#[derive(Clone)]
pub struct Helper {
    pub program: PathBuf,
    /// They come before [`CHORE_ARGUMENT`].
    pub arguments: Vec<OsString>,
    pub caller: Arc<Caller>,
}

impl Chore {
    /// Starts `helper` on it. Failure costs only speed or tidiness, so it is no error.
    pub fn detach(&self, helper: &Helper) {
        if let Err(error) = self.start(helper) {
            tracing::debug!(%error, "no background helper");
        }
    }

    pub fn start(&self, helper: &Helper) -> io::Result<()> {
        let mut command = Command::new(&helper.program);
        command
            .args(&helper.arguments)
            .arg(CHORE_ARGUMENT)
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.env_clear().envs(
            ROUTING
                .into_iter()
                .chain(["PATH", "LD_LIBRARY_PATH"])
                .filter_map(|name| Some((name, helper.caller.variable(name)?))),
        );
        command.spawn().and_then(|mut child| {
            child
                .stdin
                .take()
                .map_or(Ok(()), |mut stdin| stdin.write_all(&serde_json::to_vec(self)?))?;
            // Only so that a caller that lives long has no zombie.
            std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait()).map(drop)
        })
    }
}

/// Does the chore that is on stdin.
pub async fn run_chore() {
    let mut json = Vec::new();
    let _ = std::io::stdin().read_to_end(&mut json);
    let Ok(Chore { state_dir, identity, choices, work }) = serde_json::from_slice(&json) else {
        return;
    };
    // A state directory that was deleted meanwhile must not come back.
    if !state_dir.exists() {
        return;
    }
    let files = getrlimit(Resource::Nofile);
    let most = files.maximum.or(Some(MAX_FILES_ON_MACOS));
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, ..files });
    // A core file would hold what passes through, secrets too.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let call = Call::default();
    let host = LocalHost { state_dir };
    let task = Task::new(Context {
        identity,
        choices,
        call,
        host: Arc::new(host.clone()),
        engines: Arc::new(Adapters {
            state_dir: host.state_dir.clone(),
            caller: Arc::new(crate::caller::capture()),
            own: None,
        }),
        snapshots: Arc::new(DiskStores),
        copies: Arc::new(DiskCopies),
        relay: None,
        gates: None,
    });
    match work {
        Work::Relay { socket, destination } => {
            _ = relay::serve(&task, &host, &socket, &destination).await
        }
        #[cfg(feature = "gate")]
        Work::Gate => _ = crate::gates::serve(&task, &host).await,
        Work::Reap { keep_stopped } => {
            drop(Manager { task, keep_stopped }.reap(Reap::default()).await)
        }
    }
}

/// Starts a sweep of the profile, unless there was one lately.
pub fn reap_if_due(manager: &Manager, host: &LocalHost, helper: Option<&Helper>) {
    let identity = &manager.task.context().identity;
    let name = digest(&[
        identity.profile.as_str().as_bytes(),
        identity.namespace.label(sandbox_domain::state::identity::Label::Agent).as_bytes(),
    ]);
    let interval = Duration::from_millis(SWEEP_INTERVAL.min(manager.keep_stopped).0);
    let last = std::fs::metadata(host.state_dir.join("reaped").join(&name))
        .and_then(|metadata| metadata.modified());
    if last.is_ok_and(|last| last.elapsed().is_ok_and(|passed| passed < interval)) {
        return;
    }
    let stamped = host.private_dir("reaped").is_ok_and(|dir| {
        std::fs::File::create(dir.join(name))
            .and_then(|file| file.set_modified(SystemTime::now()))
            .is_ok()
    });
    match helper {
        _ if !stamped => {}
        Some(helper) => {
            let work = Work::Reap { keep_stopped: manager.keep_stopped };
            Chore {
                state_dir: host.state_dir.clone(),
                identity: identity.clone(),
                choices: manager.task.context().choices.clone(),
                work,
            }
            .detach(helper);
        }
        None => {
            let manager = manager.clone();
            tokio::spawn(async move { manager.reap(Reap::default()).await });
        }
    }
}
