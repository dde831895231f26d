//! The runtimes that this build has. A new one is one more entry in [`RUNTIMES`].

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use async_trait::async_trait;
use runtime_own::Registered;
use sandbox_core::{Call, Context};
use sandbox_domain::ports::{Engine, Engines};
use sandbox_domain::runtime::capabilities::RuntimeTraits;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::{Choices, Given, Runtime};
use sandbox_domain::state::identity::Identity;
use sandbox_domain::{Error, Result};

use crate::host::LocalHost;

type EngineFuture<'a> = Pin<Box<dyn Future<Output = Result<Arc<dyn Engine>>> + Send + 'a>>;

/// One built-in runtime, and how to find its engine.
struct Registration {
    traits: RuntimeTraits,
    /// Finds an engine that answers. The last argument is where the task's sandbox was last seen.
    reach: for<'a> fn(&'a Adapters, &'a Given, Option<&'a str>) -> EngineFuture<'a>,
    /// Whether this machine shows signs of the runtime, so that it may have sandboxes that no record names.
    is_present: fn(&Adapters, &Given) -> bool,
}

/// The built-in runtimes, the preferred ones first.
static RUNTIMES: &[Registration] = &[
    #[cfg(all(feature = "native", target_os = "linux"))]
    Registration {
        traits: runtime_native::TRAITS,
        reach: |adapters, settings, endpoint| {
            // A trial launch is for choosing among runtimes. A real one that fails makes it afterwards.
            let is_chosen = endpoint.is_some() || settings.runtime == Some(Runtime::Native);
            into_engine_future(
                native(&adapters.state_dir, &adapters.caller, settings).reach(!is_chosen),
            )
        },
        is_present: |adapters, _| adapters.state_dir.join("native").exists(),
    },
    #[cfg(feature = "api")]
    Registration {
        traits: runtime_bollard::TRAITS,
        reach: |adapters, _, endpoint| {
            let links = adapters.state_dir.join("links");
            into_engine_future(runtime_bollard::Api::reach(&adapters.caller, endpoint, links))
        },
        is_present: |adapters, settings| {
            !settings.needs_program() && runtime_bollard::is_present(&adapters.caller)
        },
    },
    #[cfg(feature = "cli")]
    Registration {
        traits: runtime_cli::TRAITS,
        reach: |adapters, settings, endpoint| {
            let recorded = endpoint.map(std::path::Path::new).filter(|program| program.exists());
            let program = recorded.or(settings.engine_binary.as_deref());
            into_engine_future(runtime_cli::Cli::reach(&adapters.caller, program))
        },
        is_present: |adapters, settings| {
            runtime_cli::find(&adapters.caller, settings.engine_binary.as_deref()).is_ok()
        },
    },
    #[cfg(feature = "kube")]
    Registration {
        traits: runtime_kube::TRAITS,
        reach: |adapters, settings, endpoint| {
            into_engine_future(runtime_kube::Kube::reach(&adapters.caller, settings, endpoint))
        },
        is_present: |_, _| false,
    },
];

/// Turns an adapter's future of its own engine type into the one type that `Registration::reach` returns.
#[allow(dead_code, reason = "a build may have no runtime but the fake")]
fn into_engine_future<'a, E: Engine + 'static>(
    engine: impl Future<Output = Result<E>> + Send + 'a,
) -> EngineFuture<'a> {
    Box::pin(async { Ok(Arc::new(engine.await?) as Arc<dyn Engine>) })
}

/// The port [`Engines`] for this build and this caller.
pub struct Adapters {
    pub state_dir: PathBuf,
    pub caller: Arc<Caller>,
    /// The runtime that the library's user registered with `Settings::own_runtime`, if any.
    pub own: Option<Arc<dyn Registered>>,
}

impl Adapters {
    /// A context that reaches these engines and this machine's disk. It has no relay and no gates.
    pub fn into_context(self, identity: Identity, choices: Choices, call: Call) -> Context {
        Context {
            identity,
            choices,
            call,
            host: Arc::new(LocalHost { state_dir: self.state_dir.clone() }),
            engines: Arc::new(self),
            snapshots: Arc::new(sandbox_snapshots::DiskStores),
            copies: Arc::new(sandbox_copy::DiskCopies),
            repositories: Arc::new(sandbox_copy::HostGit),
            relay: None,
            gates: None,
        }
    }

    /// Reaches the program's own runtime. `recorded` is the name of the runtime that made the task's sandbox.
    fn reach_own(&self, recorded: Option<&str>) -> Result<Arc<dyn Engine>> {
        let dir = self.state_dir.join("own");
        match (&self.own, recorded) {
            (Some(own), _) if recorded.is_none_or(|name| name == own.name()) => {
                own.clone().reach(&dir)
            }
            (_, Some(name)) => runtime_own::absent(&dir, name),
            (_, None) => Err(not_built(Runtime::Own)),
        }
    }
}

/// The native runtime, with its sandboxes and images in their directories.
#[cfg(all(feature = "native", target_os = "linux"))]
pub fn native(
    state_dir: &std::path::Path,
    caller: &Arc<Caller>,
    settings: &Given,
) -> runtime_native::Native {
    let images = settings.image_dir.clone().unwrap_or_else(|| state_dir.join("images-1"));
    let platform = settings.platform.clone();
    let dir = state_dir.join("native");
    let guest =
        runtime_native::BuiltInGuest { program: crate::host::GUEST, id: env!("SANDBOX_GUEST_ID") };
    runtime_native::Native::new(dir, images, platform, caller.clone(), guest)
}

/// The error for a runtime that this program does not have.
pub fn not_built(runtime: Runtime) -> Error {
    if runtime == Runtime::Own {
        return Error::unsupported(
            "this program has registered no runtime of its own",
            "choose another runtime; a Rust program registers one with `Settings::own_runtime`",
        );
    }
    Error::unsupported(
        format!("this build has no {runtime} runtime"),
        "choose another runtime, or build with that cargo feature",
    )
}

#[async_trait]
impl Engines for Adapters {
    fn runtimes(&self) -> Vec<RuntimeTraits> {
        let built_in = RUNTIMES.iter().map(|registration| registration.traits);
        built_in.chain(self.own.as_ref().map(|own| own.traits())).collect()
    }

    async fn reach(
        &self,
        runtime: Runtime,
        settings: &Given,
        endpoint: Option<&str>,
    ) -> Result<Arc<dyn Engine>> {
        if runtime == Runtime::Own {
            return self.reach_own(endpoint);
        }
        let registration =
            RUNTIMES.iter().find(|registration| registration.traits.runtime == runtime);
        (registration.ok_or_else(|| not_built(runtime))?.reach)(self, settings, endpoint).await
    }

    fn has_engine(&self, settings: &Given) -> bool {
        let variables = ["DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST"];
        let mut engines = RUNTIMES.iter().filter(|runtime| !runtime.traits.is_engineless);
        variables.iter().any(|name| self.caller.variable(name).is_some())
            || engines.any(|runtime| (runtime.is_present)(self, settings))
    }

    fn present(&self, settings: &Given) -> Vec<Runtime> {
        let mut present = Vec::new();
        for Registration { traits, is_present, .. } in RUNTIMES {
            let is_covered = traits.second_route_to.is_some_and(|first| present.contains(&first));
            if !is_covered && is_present(self, settings) {
                present.push(traits.runtime);
            }
        }
        present
    }
}
