//! The `kube` runtime: each sandbox is a pod. Internal to `sandbox`: not a stable API.
//!
//! The cluster is the only record, so any machine that can reach it finds the same sandboxes.
//! Start at `impl Engine for Kube` below. `manifests` turns a plan into objects, and `startup` gets a pod running.

mod cluster;
mod collections;
mod connection;
mod errors;
mod exec;
mod init_container;
mod kubeconfig;
mod manifests;
mod names;
mod network_policy;
mod pod_spec;
mod pod_status;
mod pods;
mod records;
mod startup;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, ListParams, LogParams};
use sandbox_domain::Result;
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{
    Collections, Engine, GuestFiles, Records, StartOptions, Stream, Volumes,
};
use sandbox_domain::runtime::capabilities::{
    Capabilities, Enforcement, EngineAddress, RuntimeTraits,
};
use sandbox_domain::runtime::instance::{Created, Diagnosis, Instance, Started, State};
use sandbox_domain::settings::{Network, Runtime};
use sandbox_domain::state::identity::Labels;
use serde_json::json;

pub use cluster::Kube;
use cluster::PAGE_SIZE;
use errors::{ResultExt, refused};
use pod_spec::SecurityLevel;
use startup::Recreate;

pub const TRAITS: RuntimeTraits = RuntimeTraits {
    runtime: Runtime::Kube,
    is_engineless: false,
    // The node pulls, as the pod starts.
    inspects_images: false,
    drives_program: false,
    second_route_to: None,
    runs_elsewhere: true,
    shared_among_hosts: true,
    exclusive_volumes: true,
    needs_network_policy: true,
    takes_kube_settings: true,
    has_disk_for_tmp: true,
    keeps_root: false,
    has_no_daemon: false,
    mounts_open_files: false,
    networks: &[Network::On],
    at_best: Enforcement {
        cpus: true,
        memory: true,
        pids: false,
        disk: true,
        mount_options: false,
    },
};

#[async_trait]
impl Engine for Kube {
    fn traits(&self) -> RuntimeTraits {
        TRAITS
    }

    fn address(&self) -> EngineAddress {
        EngineAddress {
            runtime: Runtime::Kube,
            endpoint: format!("{}/{}", self.context, self.namespace),
            owner: Some(self.namespace.clone()),
        }
    }

    async fn probe(&self) -> Result<Capabilities> {
        Ok(Capabilities {
            description: format!("Kubernetes {}, namespace {}", self.version, self.namespace),
            ..Capabilities::at_best(&TRAITS)
        })
    }

    async fn create(&self, plan: &Plan, guest: &GuestFiles) -> Result<Created> {
        // A pod whose claim is missing would wait for it, so the pod, which a quota or a policy may refuse, can go first.
        let create =
            async |level| self.create_pod(&manifests::pod(plan, &guest.boot, level)?).await;
        let created = match create(SecurityLevel::Baseline).await {
            Err(error) if errors::wants_restricted(&error) => {
                tracing::debug!(name = plan.name, %error, "trying a restricted pod");
                create(SecurityLevel::Restricted).await
            }
            created => created,
        };
        let Some(pod) = created? else { return Ok(Created::AlreadyExists) };
        if let Some(claim) = manifests::claim(plan) {
            self.create_object(&claim).await?;
        }
        Ok(Created::New(pods::id(&pod)))
    }

    async fn list(&self, labels: &Labels) -> Result<Vec<Instance>> {
        let selector: Vec<String> =
            labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let mut query = ListParams::default().labels(&selector.join(",")).limit(PAGE_SIZE);
        let mut instances = Vec::new();
        loop {
            let page = self.api::<Pod>().list(&query).await.map_err(refused)?;
            instances.extend(page.items.iter().map(pods::instance));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => query = query.continue_token(&token),
                None => return Ok(instances),
            }
        }
    }

    async fn inspect(&self, id: &str) -> Result<Option<Instance>> {
        Ok(self.pod(id).await?.as_ref().map(pods::instance))
    }

    async fn start(&self, instance: &Instance, launch: &StartOptions) -> Result<Started> {
        let recreate = (instance.state == State::Stopped).then_some(Recreate::AsItIs);
        self.bring_up(&instance.id, recreate, &launch.guest).await
    }

    /// Makes the pod again under its new name, as at a wake, since a pod cannot be renamed.
    async fn promote(&self, id: &str, name: &str, launch: &StartOptions) -> Result<Started> {
        self.bring_up(id, Some(Recreate::Named(name)), &launch.guest).await
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        // An exec goes by name alone, and the name may have passed to a successor. The script checks.
        let (name, uid) = pods::split(id);
        exec::exec(&self.api(), name, ["sh", "-c", include_str!("connect.sh"), "sh", uid]).await
    }

    async fn diagnose(&self, id: &str) -> Diagnosis {
        let query = LogParams {
            container: Some(pod_spec::CONTAINER.into()),
            tail_lines: Some(5),
            limit_bytes: Some(2048),
            ..Default::default()
        };
        Diagnosis {
            pids: None,
            log: self.api::<Pod>().logs(pods::split(id).0, &query).await.unwrap_or_default(),
        }
    }

    /// Gives the pod a deadline that has passed, since a pod cannot be stopped. It then stays, as a record.
    async fn stop(&self, id: &str) -> Result<()> {
        match self.inspect(id).await?.map(|instance| instance.state) {
            Some(State::Running) => {
                self.patch_pod(id, json!({ "spec": { "activeDeadlineSeconds": 1 } })).await?;
                self.await_pod(id, |pod| {
                    pod.is_none_or(|pod| pods::instance(pod).state != State::Running).then_some(())
                })
                .await
            }
            // It has no node to end it, and nothing to lose.
            Some(State::Starting | State::Created) => self.remove(id, true).await.map(drop),
            _ => Ok(()),
        }
    }

    async fn remove(&self, id: &str, force: bool) -> Result<bool> {
        // A pod that has stopped never runs again, so there is no race between this look and the deletion.
        let runs = |found: Instance| matches!(found.state, State::Running | State::Starting);
        if !force && self.inspect(id).await?.is_some_and(runs) {
            return Ok(false);
        }
        self.delete_pod(id).await.map(|()| true)
    }

    fn volumes(&self) -> Option<&dyn Volumes> {
        Some(self)
    }

    fn collections(&self) -> Option<&dyn Collections> {
        Some(self)
    }

    fn records(&self) -> Option<&dyn Records> {
        Some(self)
    }
}

#[async_trait]
impl Volumes for Kube {
    async fn exists(&self, volume: &MountSource) -> Result<bool> {
        let name = match volume {
            MountSource::DurableVolume { task, .. } => names::object_name(task),
            MountSource::Volume(claim) => claim.clone(),
            _ => return Ok(false),
        };
        // The Role allows a listing of claims, and no `get`.
        let query = ListParams::default().fields(&format!("metadata.name={name}"));
        let claims = self.api::<PersistentVolumeClaim>().list(&query).await.map_err(refused)?;
        Ok(!claims.items.is_empty())
    }

    async fn purge(&self, task: &str) -> Result<()> {
        let claims = self.api::<PersistentVolumeClaim>();
        let name = names::object_name(task);
        if claims.delete(&name, &DeleteParams::default()).await.unless_changed()?.is_some() {
            // Until it is gone, the task's next pod would be given this claim and never start.
            pods::await_object(&claims, &name, |claim| claim.is_none().then_some(())).await?;
        }
        Ok(())
    }
}
