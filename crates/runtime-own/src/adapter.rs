//! A provider and the list of its boxes, as an `Engine`.

use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{Engine, GuestFiles, StartOptions, Stream};
use sandbox_domain::runtime::capabilities::{
    Capabilities, Enforcement, EngineAddress, RuntimeTraits,
};
use sandbox_domain::runtime::instance::{Created, Diagnosis, Instance, Started, State};
use sandbox_domain::settings::{Network, Runtime};
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};
use tokio_util::compat::TokioAsyncReadCompatExt;

use crate::boxes::{Boxes, StoredBox};
use crate::provider::{Ability, Provider};
use crate::spec::Spec;

/// A provider, whatever its type.
pub trait Registered: Send + Sync {
    /// The provider's name.
    fn name(&self) -> &str;
    /// The provider's abilities.
    fn abilities(&self) -> &[Ability];
    /// What follows from its abilities.
    fn traits(&self) -> RuntimeTraits {
        traits(self.abilities())
    }
    /// Gives its engine, which keeps its boxes in a subdirectory of `dir`.
    fn reach(self: Arc<Self>, dir: &Path) -> Result<Arc<dyn Engine>>;
}

impl<P: Provider> Registered for P {
    fn name(&self) -> &str {
        Provider::name(self)
    }

    fn abilities(&self) -> &[Ability] {
        Provider::abilities(self)
    }

    fn reach(self: Arc<Self>, dir: &Path) -> Result<Arc<dyn Engine>> {
        let name = Provider::name(&*self).to_owned();
        Adapter::in_dir(dir, name, Some(self))
    }
}

/// The engine for a program that lacks the provider of this name. It can list the boxes, and no more.
pub fn absent(dir: &Path, name: &str) -> Result<Arc<dyn Engine>> {
    Adapter::<Absent>::in_dir(dir, name.into(), None)
}

pub fn traits(abilities: &[Ability]) -> RuntimeTraits {
    let can = |ability| abilities.contains(&ability);
    RuntimeTraits {
        runtime: Runtime::Own,
        is_engineless: true,
        inspects_images: false,
        drives_program: false,
        second_route_to: None,
        runs_elsewhere: false,
        shared_among_hosts: false,
        exclusive_volumes: false,
        needs_network_policy: false,
        takes_kube_settings: false,
        has_disk_for_tmp: false,
        keeps_root: false,
        has_no_daemon: false,
        mounts_open_files: false,
        networks: match (can(Ability::NetworkOn), can(Ability::HostNetwork)) {
            (true, true) => &[Network::On, Network::Off, Network::Host],
            (true, false) => &[Network::On, Network::Off],
            (false, true) => &[Network::Off, Network::Host],
            (false, false) => &[Network::Off],
        },
        at_best: Enforcement {
            cpus: can(Ability::CpuLimit),
            memory: can(Ability::MemoryLimit),
            pids: can(Ability::PidLimit),
            disk: false,
            mount_options: can(Ability::NoExec),
        },
    }
}

/// The engine of one provider, which this program may lack.
struct Adapter<P> {
    name: String,
    provider: Option<Arc<P>>,
    boxes: Boxes,
}

impl<P: Provider> Adapter<P> {
    fn in_dir(dir: &Path, name: String, provider: Option<Arc<P>>) -> Result<Arc<dyn Engine>> {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        if !(1..=32).contains(&name.len()) || !name.bytes().all(is_plain) {
            return Err(Error::invalid(
                format!("{name:?} is no name for a runtime"),
                "use up to 32 lower-case letters, digits and dashes",
            ));
        }
        Ok(Arc::new(Self { boxes: Boxes(dir.join(&name)), name, provider }))
    }

    fn provider(&self) -> Result<&P> {
        self.provider.as_deref().ok_or_else(|| {
            Error::unsupported(
                format!("the task is on the runtime {}, which this program lacks", self.name),
                "use the program that registers that runtime, or another task",
            )
        })
    }

    fn abilities(&self) -> &[Ability] {
        self.provider.as_deref().map_or(&[], Provider::abilities)
    }

    fn can(&self, ability: Ability) -> bool {
        self.abilities().contains(&ability)
    }

    fn failed(&self, what: &str, error: io::Error) -> Error {
        let kind = match error.kind() {
            io::ErrorKind::Unsupported => ErrorKind::Unsupported,
            _ => ErrorKind::EngineUnavailable,
        };
        let message = format!("the runtime {} could not {what}: {error}", self.name);
        Error::new(kind, message, "see that runtime's own documentation").caused_by(error)
    }

    async fn state(&self, stored: &StoredBox) -> Result<State> {
        let Some(provider) = &self.provider else { return Ok(State::Unknown) };
        if !stored.has_run()? {
            return Ok(State::Created);
        }
        let runs = provider.is_running(&stored.spec).await;
        let runs = runs.map_err(|error| self.failed("look at a box", error))?;
        Ok(if runs { State::Running } else { State::Stopped })
    }

    async fn instance(&self, stored: StoredBox) -> Result<Instance> {
        let state = self.state(&stored).await?;
        Ok(Instance {
            id: stored.spec.id().into(),
            finished: (state == State::Stopped).then(|| stored.stop_time()).flatten(),
            name: stored.name,
            labels: stored.labels,
            state,
            created: Some(stored.created),
            cause: None,
        })
    }

    async fn instances(&self, boxes: Vec<StoredBox>, labels: &Labels) -> Result<Vec<Instance>> {
        let mut instances = Vec::new();
        for stored in boxes {
            if labels.iter().all(|(key, value)| stored.labels.get(key) == Some(value)) {
                instances.push(self.instance(stored).await?);
            }
        }
        Ok(instances)
    }

    async fn end(&self, spec: &Spec) -> Result<()> {
        self.provider()?.stop(spec).await.map_err(|error| self.failed("stop a box", error))
    }
}

#[async_trait]
impl<P: Provider> Engine for Adapter<P> {
    fn traits(&self) -> RuntimeTraits {
        traits(self.abilities())
    }

    fn address(&self) -> EngineAddress {
        EngineAddress { runtime: Runtime::Own, endpoint: self.name.clone(), owner: None }
    }

    async fn probe(&self) -> Result<Capabilities> {
        self.provider()?;
        Ok(Capabilities {
            description: self.name.clone(),
            runs_images: self.can(Ability::Images),
            filters_system_calls: self.can(Ability::SystemCallFilter),
            ..Capabilities::at_best(&self.traits())
        })
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        Ok(self.boxes.create(plan, guest)?.map_or(Created::AlreadyExists, Created::New))
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        self.instances(self.boxes.all()?, labels).await
    }

    async fn list_named(&self, labels: &Labels, names: &[String]) -> Result<Vec<Instance>> {
        // This is how a task is opened, which would otherwise wait for a state that it knows.
        self.provider()?;
        let named = names.iter().filter_map(|name| self.boxes.named(name).transpose());
        self.instances(named.collect::<Result<_>>()?, labels).await
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        let Some(stored) = self.boxes.with_id(id)? else { return Ok(None) };
        self.instance(stored).await.map(Some)
    }

    async fn start(&self, instance: &Instance, launch: &StartOptions) -> Result<Started> {
        let provider = self.provider()?;
        let Some(mut stored) = self.boxes.with_id(&instance.id)? else { return Ok(Started::Gone) };
        let state = self.state(&stored).await?;
        if state == State::Running {
            return Ok(Started::Running(instance.id.clone()));
        }
        self.end(&stored.spec).await?;
        if state == State::Stopped && !launch.guest.is_empty() {
            stored.update_guest(&launch.guest);
        }
        stored.spec.mounts.retain(|mount| !launch.without.contains(&mount.target));
        // A provider cannot say whose fault it is, and only a sandbox's own fault may have it replaced.
        provider.start(&stored.spec).await.map_err(|error| self.failed("start a box", error))?;
        stored.record_start()?;
        Ok(Started::Running(instance.id.clone()))
    }

    async fn promote(&self, id: &str, name: &str, _: &StartOptions) -> Result<Started> {
        let Some(stored) = self.boxes.with_id(id)? else { return Ok(Started::Gone) };
        self.boxes.rename(&stored, name)?;
        Ok(Started::Running(id.into()))
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        let failed = |error| self.failed("connect to a box", error);
        let gone = || failed(io::Error::other("it is gone"));
        let stored = self.boxes.with_id(id)?.ok_or_else(gone)?;
        Ok(Box::pin(self.provider()?.connect(&stored.spec).await.map_err(failed)?.compat()))
    }

    async fn diagnose(&self, _: &str) -> Diagnosis {
        Diagnosis::default()
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let Some(stored) = self.boxes.with_id(id)? else { return Ok(()) };
        self.end(&stored.spec).await
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        let Some(stored) = self.boxes.with_id(id)? else { return Ok(true) };
        if !force && self.state(&stored).await? == State::Running {
            return Ok(false);
        }
        self.end(&stored.spec).await?;
        self.boxes.remove(&stored).map(|()| true)
    }
}

/// The type of a provider that is not there.
enum Absent {}

impl Provider for Absent {
    type Stream = tokio::io::Empty;

    fn name(&self) -> &str {
        match *self {}
    }

    async fn start(&self, _: &Spec) -> io::Result<()> {
        match *self {}
    }

    async fn is_running(&self, _: &Spec) -> io::Result<bool> {
        match *self {}
    }

    async fn connect(&self, _: &Spec) -> io::Result<Self::Stream> {
        match *self {}
    }

    async fn stop(&self, _: &Spec) -> io::Result<()> {
        match *self {}
    }
}
