//! The `native` runtime: Linux namespaces over an image or the host's system directories, with no daemon or
//! root. Internal to `sandbox`: not a stable API.
#![cfg(target_os = "linux")]

mod cgroups;
mod chores;
mod dbus;
mod delegation;
mod dir;
mod ids;
mod images;
mod jail;
mod launch;
mod leftovers;
mod limiter;
mod overlay;
mod probe;
mod process;
mod program;
mod saved_layers;
mod seccomp;
mod steps;
mod system;
mod systemd;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{Engine, GuestFiles, Images, Processes, Roots, StartOptions, Stream};
use sandbox_domain::runtime::capabilities::{
    Capabilities, Enforcement, EngineAddress, RuntimeTraits,
};
use sandbox_domain::runtime::hardware::{Cpu, Platform};
use sandbox_domain::runtime::instance::{Created, Diagnosis, HostMount, Instance, Started, State};
use sandbox_domain::runtime::rlimits::ResourceLimit;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::{Network, Runtime};
use sandbox_domain::state::identity::Labels;
use sandbox_domain::state::record::trial_name;
use sandbox_domain::{Error, ErrorKind, Result};
use sandbox_engine::creating;
use sandbox_fs::GaveUp;
use sandbox_images::Puller;
pub use sandbox_images::StoredImage;
use tokio_util::compat::TokioAsyncReadCompatExt;

use dir::Directory;
use limiter::Limiter;
use process::Process;

pub const TRAITS: RuntimeTraits = RuntimeTraits {
    runtime: Runtime::Native,
    is_engineless: true,
    inspects_images: true,
    drives_program: false,
    second_route_to: None,
    cluster: false,
    keeps_root: true,
    direct: true,
    networks: &[Network::Off, Network::Host],
    at_best: Enforcement { cpus: true, memory: true, pids: true, disk: false, mount_options: true },
};

/// One directory for each sandbox, and the store of images, are all the state there is.
pub struct Native {
    root: PathBuf,
    pub puller: Puller,
}

/// An id is the sandbox's name and its incarnation.
fn find_in(root: &Path, id: &str) -> Result<Option<Directory>> {
    let name = id.rsplit_once('@').map_or(id, |(name, _)| name);
    // A sandbox on trial may get its lasting name between two looks.
    for name in [name.to_owned(), trial_name(name), name.to_owned()] {
        if let Some(dir) = Directory::open(&root.join(name))?
            && dir.description.id == id
        {
            return Ok(Some(dir));
        }
    }
    Ok(None)
}

impl Native {
    /// Both directories are closed to other users. `guest` is the one that is built in.
    pub fn new(
        root: PathBuf,
        images: PathBuf,
        platform: Option<Platform>,
        caller: Arc<Caller>,
        guest: &'static [u8],
    ) -> Self {
        chores::GUEST.get_or_init(|| guest);
        Self {
            root,
            puller: Puller {
                store: images::store_at(images),
                caller,
                platform,
                takes_names: false,
            },
        }
    }

    /// With `prove`, a trial launch must show that namespaces work.
    pub async fn reach(self, prove: bool) -> Result<Self> {
        if prove {
            blocking(probe::try_namespaces).await?;
        }
        Ok(self)
    }

    fn find(&self, id: &str) -> Result<Option<Directory>> {
        find_in(&self.root, id)
    }

    fn instance_named(&self, name: &str, labels: &Labels) -> Result<Option<Instance>> {
        let has_labels = |dir: &Directory| {
            labels.iter().all(|(key, value)| dir.description.labels.get(key) == Some(value))
        };
        Directory::open(&self.root.join(name))?
            .filter(has_labels)
            .map(|dir| dir.instance())
            .transpose()
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let lost = |error| {
        Error::new(
            ErrorKind::EngineUnavailable,
            format!("the native runtime failed: {error}"),
            "try again",
        )
    };
    tokio::task::spawn_blocking(work).await.map_err(lost)?
}

fn failed(path: &Path, error: std::io::Error) -> Error {
    let is_locked = error.get_ref().is_some_and(|cause| cause.is::<GaveUp>());
    Error::new(
        ErrorKind::EngineUnavailable,
        format!("cannot use {}: {error}", path.display()),
        if is_locked { GaveUp::HINT } else { "check that `state_dir` is yours" },
    )
    .caused_by(error)
}

#[async_trait]
impl Engine for Native {
    fn traits(&self) -> RuntimeTraits {
        TRAITS
    }

    fn place(&self) -> EngineAddress {
        EngineAddress { runtime: Runtime::Native, endpoint: "native".into(), owner: None }
    }

    async fn probe(&self) -> Result<Capabilities> {
        let limiter = Limiter::find();
        let [cpus, memory, pids] = ["cpu", "memory", "pids"].map(|name| limiter.controls(name));
        Ok(Capabilities {
            description: format!("Linux {}", rustix::system::uname().release().to_string_lossy()),
            cpu: Cpu::named(std::env::consts::ARCH),
            has_one_user: ids::Ids::for_images().count == 1,
            enforces: Enforcement { cpus, memory, pids, ..TRAITS.at_best },
            limits_remedy: limiter.remedy(),
            ..Capabilities::at_best(&TRAITS)
        })
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        match self.create_dir(plan, guest).await? {
            Created::New(id) if plan.settings.image.is_some() => {
                creating::add_user(self, plan, &id).await
            }
            created => Ok(created),
        }
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let mut instances = Vec::new();
        for name in Directory::names(&self.root)?.iter().filter(|name| !name.starts_with('.')) {
            match self.instance_named(name, labels) {
                Ok(instance) => instances.extend(instance),
                // A later release made it. Its own task is refused, and no other need be.
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                Err(error) => return Err(error),
            }
        }
        Ok(instances)
    }

    async fn list_named(&self, labels: &Labels, names: &[String]) -> Result<Vec<Instance>> {
        names.iter().filter_map(|name| self.instance_named(name, labels).transpose()).collect()
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        self.find(id)?.map(|dir| dir.instance()).transpose()
    }

    async fn host_mounts(&self, id: &str) -> Result<Vec<HostMount>> {
        let mounts = self.find(id)?.into_iter().flat_map(|dir| dir.description.mounts);
        let of_host = mounts.filter_map(|mount| match mount.source {
            MountSource::Host { path, .. } | MountSource::DurableDirectory(path) => {
                Some(HostMount { source: path, target: mount.target, read_only: mount.read_only })
            }
            _ => None,
        });
        Ok(of_host.collect())
    }

    async fn start(&self, instance: &Instance, launch: &StartOptions) -> Result<Started> {
        let Some(dir) = self.find(&instance.id)? else { return Ok(Started::Gone) };
        let without = launch.without.clone();
        let guest = launch.guest.clone();
        blocking(move || {
            let Some(_turn) = dir.lock()? else { return Ok(Started::Gone) };
            match dir.state()? {
                State::Running => return Ok(Started::Running(dir.description.id)),
                State::Stopped if !guest.is_empty() => dir.update_guest(&guest),
                _ => {}
            }
            launch::start(&dir, &without)
        })
        .await
    }

    async fn promote(&self, id: &str, name: &str, _: &StartOptions) -> Result<Started> {
        let Some(dir) = self.find(id)? else { return Ok(Started::Gone) };
        std::fs::rename(&dir.path, self.root.join(name))
            .map_err(|error| failed(&dir.path, error))?;
        Ok(Started::Running(id.into()))
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        let dir = self
            .find(id)?
            .ok_or_else(|| failed(&self.root, std::io::Error::other("the sandbox is gone")))?;
        let stream = tokio::net::UnixStream::connect(dir.socket())
            .await
            .map_err(|error| failed(&dir.path, error))?;
        Ok(Box::pin(stream.compat()))
    }

    async fn diagnose(&self, id: &str) -> Diagnosis {
        Diagnosis {
            pids: None,
            log: self.find(id).ok().flatten().map(|dir| dir.log()).unwrap_or_default(),
        }
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let Some(dir) = self.find(id)? else { return Ok(()) };
        blocking(move || dir.lock()?.map_or(Ok(()), |_turn| dir.end(true))).await
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        let Some(dir) = self.find(id)? else { return Ok(true) };
        blocking(move || {
            let Some(_turn) = dir.lock()? else { return Ok(true) };
            if !force && dir.state()? == State::Running {
                return Ok(false);
            }
            dir.end(false)?;
            dir.delete()?;
            if let Some(root) = dir.description.root {
                images::store_at(root.store).take_back(&dir.description.id);
            }
            Ok(true)
        })
        .await
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(self)
    }

    fn roots(&self) -> Option<&dyn Roots> {
        Some(self)
    }

    fn processes(&self) -> Option<&dyn Processes> {
        Some(self)
    }
}

#[async_trait]
impl Processes for Native {
    async fn make_way(&self, name: &str) -> Result<bool> {
        let (root, name) = (self.root.clone(), name.to_owned());
        blocking(move || leftovers::make_way(&root, &name)).await
    }

    async fn sweep(&self) -> Result<()> {
        let (root, store) = (self.root.clone(), self.puller.store.clone());
        blocking(move || leftovers::sweep(&root).and_then(|()| store.collect())).await
    }

    fn ceilings(&self, id: &str) -> Vec<ResourceLimit> {
        let name = id.rsplit_once('@').map_or(id, |(name, _)| name);
        let process = Process::load(&self.root.join(name)).ok().flatten();
        process
            .and_then(|process| sandbox_engine::rlimits::ceilings(process.pid()?.as_raw_pid()))
            .unwrap_or_default()
    }
}
