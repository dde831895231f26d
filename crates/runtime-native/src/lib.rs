//! The `native` runtime: Linux namespaces over an image or the host's system directories, with no daemon or
//! root. Internal to `sandbox`: not a stable API.
//!
//! Start at `jail`, which lists a sandbox's set-up in order. `start` runs that, and `sandbox_dir` is what is stored.
//!
//! # An image's files
//!
//! Where an engine has a helper container, this runtime has a directory, and the guest does the engine's work.
//! `guest archive` packs and unpacks as the sandbox's root, in a jail whose root is the layer or the overlay. So the
//! paths in a hostile archive need no checking, and files get owners that the caller could not give them.
//!
//! # Services
//!
//! Each two services that share a network get a veth pair, and no service forwards packets. So nothing is made in the
//! host's own network namespace, and all of it goes away with the sandboxes' processes.
//!
//! # Limits
//!
//! `limits/limiter` chooses who makes a sandbox's cgroup. Under systemd only systemd may, so `limits/systemd` asks it
//! for a transient scope. The exception is a caller whose own group was delegated to it, which `limits/delegation`
//! detects.
//!
//! `limits/dbus` speaks the few messages that a scope needs, since a D-Bus library would lengthen the start of every
//! call.
#![cfg(target_os = "linux")]

mod archive_helper;
mod builder;
mod cleanup;
mod errors;
mod guest_file;
mod host_files;
mod images;
mod init_process;
mod installed_etc;
mod jail;
mod limits;
mod native;
mod network;
mod overlay;
mod probe;
mod sandbox_dir;
mod saved_layers;
mod setup;
mod start;
mod unpacked;
mod unpacker;
mod volumes;

use async_trait::async_trait;
use sandbox_domain::mounts::mount::{Mount, MountSource};
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Builder, Engine, GuestFiles, Images, Networks, Overlays, Processes, Roots, StartOptions,
    Stream, Volumes,
};
use sandbox_domain::runtime::capabilities::{
    Capabilities, Enforcement, EngineAddress, RuntimeTraits,
};
use sandbox_domain::runtime::hardware::Cpu;
use sandbox_domain::runtime::instance::{Created, Diagnosis, HostMount, Instance, Started, State};
use sandbox_domain::runtime::rlimits::ResourceLimit;
use sandbox_domain::settings::{Network, Runtime};
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{ErrorKind, Result};
use sandbox_engine::create;
pub use sandbox_images::StoredImage;
use tokio_util::compat::TokioAsyncReadCompatExt;

use crate::errors::{failed, gone};
pub use crate::guest_file::BuiltInGuest;
use crate::init_process::InitProcess;
use crate::limits::limiter::Limiter;
pub use crate::native::Native;
use crate::native::blocking;
use crate::sandbox_dir::name_in;
use crate::setup::id_map::IdMap;

pub const TRAITS: RuntimeTraits = RuntimeTraits {
    runtime: Runtime::Native,
    is_engineless: true,
    inspects_images: true,
    drives_program: false,
    second_route_to: None,
    runs_elsewhere: false,
    shared_among_hosts: false,
    exclusive_volumes: false,
    needs_network_policy: false,
    takes_kube_settings: false,
    has_disk_for_tmp: true,
    keeps_root: true,
    has_no_daemon: true,
    mounts_open_files: true,
    networks: &[Network::Off, Network::Host],
    at_best: Enforcement { cpus: true, memory: true, pids: true, disk: false, mount_options: true },
};

#[async_trait]
impl Engine for Native {
    fn traits(&self) -> RuntimeTraits {
        TRAITS
    }

    fn address(&self) -> EngineAddress {
        EngineAddress { runtime: Runtime::Native, endpoint: "native".into(), owner: None }
    }

    async fn probe(&self) -> Result<Capabilities> {
        let limiter = Limiter::find();
        let [cpus, memory, pids] = ["cpu", "memory", "pids"].map(|name| limiter.controls(name));
        Ok(Capabilities {
            description: format!("Linux {}", rustix::system::uname().release().to_string_lossy()),
            cpu: Cpu::named(std::env::consts::ARCH),
            has_one_user: IdMap::for_images().count == 1,
            enforces: Enforcement { cpus, memory, pids, ..TRAITS.at_best },
            limits_remedy: limiter.remedy(),
            ..Capabilities::at_best(&TRAITS)
        })
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        match self.create_dir(plan, guest).await? {
            Created::New(id) if plan.settings.image.is_some() => {
                self.fill_volumes(plan, &id).await?;
                create::add_user(self, plan, &id).await
            }
            created => Ok(created),
        }
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let mut instances = Vec::new();
        for name in sandbox_dir::names_in(&self.root)?.iter().filter(|name| !name.starts_with('.'))
        {
            match self.instance_named(name, labels) {
                Ok(Some(instance)) => instances.push(instance),
                Ok(None) => {}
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
            let Some(_lock) = dir.lock()? else { return Ok(Started::Gone) };
            match dir.state()? {
                State::Running => return Ok(Started::Running(dir.description.id)),
                State::Stopped if !guest.is_empty() => dir.update_guest(&guest),
                _ => {}
            }
            start::start(&dir, &without)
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
        let dir = self.find(id)?.ok_or_else(|| gone(&self.root))?;
        let stream = tokio::net::UnixStream::connect(dir.socket()).await;
        Ok(Box::pin(stream.map_err(|error| failed(&dir.path, error))?.compat()))
    }

    async fn diagnose(&self, id: &str) -> Diagnosis {
        let log = self.find(id).ok().flatten().map(|dir| dir.log()).unwrap_or_default();
        Diagnosis { pids: None, log }
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let Some(dir) = self.find(id)? else { return Ok(()) };
        blocking(move || dir.lock()?.map_or(Ok(()), |_lock| dir.end(true))).await
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        let Some(dir) = self.find(id)? else { return Ok(true) };
        let root = self.root.clone();
        blocking(move || {
            let Some(_lock) = dir.lock()? else { return Ok(true) };
            if !force && dir.state()? == State::Running {
                return Ok(false);
            }
            dir.end(false)?;
            dir.delete()?;
            if dir.description.mounts.iter().any(Mount::is_overlay) {
                unpacked::collect(&root);
            }
            if let Some(root) = dir.description.root {
                unpacker::store_at(root.store).delete_lease(&dir.description.id);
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

    fn volumes(&self) -> Option<&dyn Volumes> {
        Some(self)
    }

    fn networks(&self) -> Option<&dyn Networks> {
        Some(self)
    }

    fn builder(&self) -> Option<Builder<'_>> {
        Some(Builder::ByStep(self))
    }

    fn processes(&self) -> Option<&dyn Processes> {
        Some(self)
    }

    fn overlays(&self) -> Option<&dyn Overlays> {
        Some(self)
    }
}

#[async_trait]
impl Processes for Native {
    async fn remove_unlisted(&self, name: &str) -> Result<bool> {
        let (root, name) = (self.root.clone(), name.to_owned());
        blocking(move || cleanup::remove_unlisted(&root, &name)).await
    }

    async fn sweep(&self) -> Result<()> {
        let (root, store) = (self.root.clone(), self.puller.store.clone());
        blocking(move || {
            cleanup::sweep(&root)?;
            unpacked::collect(&root);
            store.collect()
        })
        .await
    }

    async fn add_gate_interface(&self, id: &str) -> Result<()> {
        let dir = self.find(id)?.ok_or_else(|| gone(&self.root))?;
        blocking(move || {
            network::gate_interface::add(&dir).map_err(|error| failed(&dir.path, error))
        })
        .await
    }

    fn resource_limits(&self, id: &str) -> Vec<ResourceLimit> {
        let process = InitProcess::load(&self.root.join(name_in(id))).ok().flatten();
        let pid = process.and_then(|process| process.pid());
        pid.and_then(|pid| sandbox_engine::rlimits::resource_limits(pid.as_raw_pid()))
            .unwrap_or_default()
    }
}
