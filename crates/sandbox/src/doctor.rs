//! Finds out which runtimes work here, by trying them.

use sandbox_core::Task;
use sandbox_domain::plan::limits;
use sandbox_domain::runtime::selection::FALLBACK_IMAGE;
use sandbox_domain::settings::{Given, ImageName, Network, Runtime, Tag};
use sandbox_domain::{Error, ErrorKind, Result};
use serde::Serialize;

use crate::Manager;

/// One runtime's health, as `sandbox doctor --json` gives it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Checkup {
    /// Which runtime.
    pub runtime: Runtime,
    /// Whether it answers and, if a sandbox was tried, ran a command.
    pub works: bool,
    /// Whether a sandbox was tried. An engine needs an image for that, and a cluster must be asked for.
    pub tried: bool,
    /// What is behind it, such as `Docker 28.2`. Empty if it did not answer.
    pub engine: String,
    /// What it enforces, of `memory`, `cpus`, `pids`, `disk`, `network_off`, `allow` and `mount_options`.
    pub enforces: Vec<&'static str>,
    /// The others of those.
    pub does_not_enforce: Vec<&'static str>,
    /// What would let it enforce `memory`, `cpus` and `pids`, where it does not and a way is known.
    pub limits_remedy: Option<&'static str>,
    /// Why it does not work, and the remedy.
    pub error: Option<Error>,
}

impl Manager {
    /// Tries each runtime, or the one that the settings name, with a private sandbox.
    pub async fn doctor(&self) -> Vec<Checkup> {
        let context = self.task.context();
        let runtimes = match context.choices.given.runtime {
            Some(runtime) => vec![runtime],
            None => context.engines.runtimes().iter().map(|traits| traits.runtime).collect(),
        };
        let start = |runtime| tokio::spawn(check(self.task.clone(), runtime));
        let mut checkups = Vec::new();
        for running in Vec::from_iter(runtimes.into_iter().map(start)) {
            // A check that panicked has said so, and the others still count.
            if let Ok(checkup) = running.await {
                checkups.push(checkup);
            }
        }
        checkups
    }
}

async fn check(task: Task, runtime: Runtime) -> Checkup {
    let mut checkup = Checkup {
        runtime,
        works: false,
        tried: false,
        engine: String::new(),
        enforces: Vec::new(),
        does_not_enforce: Vec::new(),
        limits_remedy: None,
        error: None,
    };
    let error = try_runtime(task, &mut checkup).await.err();
    Checkup { works: error.is_none(), error, ..checkup }
}

/// Fills in what the runtime enforces, and runs `true` in a sandbox if one can be made without the user's say.
async fn try_runtime(task: Task, checkup: &mut Checkup) -> Result<()> {
    let (runtime, asked) = (checkup.runtime, &task.context().choices.given);
    let engine = task.reach(runtime).await?;
    let capabilities = engine.probe().await?;
    let (traits, enforces) = (capabilities.traits, capabilities.enforces);
    let enforces_policy = asked.kube_enforces_network_policy == Some(true);
    let can_be_offline = limits::offers(Network::Off, &traits, enforces_policy);
    let enforced = [
        ("memory", enforces.memory),
        ("cpus", enforces.cpus),
        ("pids", enforces.pids),
        ("disk", enforces.disk),
        ("network_off", can_be_offline),
        ("allow", cfg!(feature = "gate") && can_be_offline),
        ("mount_options", enforces.mount_options),
    ];
    for (name, enforced) in enforced {
        if enforced { &mut checkup.enforces } else { &mut checkup.does_not_enforce }.push(name);
    }
    checkup.limits_remedy = capabilities.limits_remedy;
    checkup.engine = capabilities.description;

    let image = match (&asked.image, engine.images()) {
        _ if traits.is_engineless => asked.image.clone().filter(|_| asked.runtime.is_some()),
        // A cluster that merely is in the user's kubeconfig is not ours to start pods on.
        _ if traits.runs_elsewhere && asked.runtime.is_none() => return Ok(()),
        (Some(image), _) => Some(image.clone()),
        (None, Some(images)) if images.describe(FALLBACK_IMAGE).await.is_ok() => {
            Some(ImageName(FALLBACK_IMAGE.into()))
        }
        (None, _) => return Ok(()),
    };
    checkup.tried = true;
    let given = Given {
        runtime: Some(runtime),
        oci_runtime: asked.oci_runtime.clone().filter(|_| image.is_some()),
        platform: asked.platform.clone().filter(|_| image.is_some()),
        // It only runs `true`, so it may have the network where that cannot be turned off.
        network: (!can_be_offline).then(|| asked.network.unwrap_or(Network::On)),
        image,
        ..asked.only(|setting| setting.is(Tag::ReachesEngine))
    };
    let sandbox = Task::new(task.context().for_helper(given.into())).open().await?;
    let ran = sandbox.exec("true").await;
    sandbox.close().await?;
    match ran?.exit_code() {
        0 => Ok(()),
        code => Err(Error::new(
            ErrorKind::StartFailed,
            format!("a sandbox started, but `true` gave {code} in it"),
            "try another image",
        )),
    }
}
