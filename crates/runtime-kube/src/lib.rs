//! The `kube` runtime: each sandbox is a pod. Internal to `sandbox`: not a stable API.
//!
//! The cluster is the only record, so any machine that can reach it finds the same sandboxes.

mod client;
mod config;
mod failures;
mod isolation;
mod manifests;
mod names;
mod pod_spec;
mod pods;
mod preparation;
mod records;
mod startup;
mod streams;

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::Api;
use kube::api::{DeleteParams, ListParams, LogParams, Patch, PatchParams, PostParams};
use sandbox_domain::mounts::mount::MountSource;
use sandbox_domain::plan::Plan;
use sandbox_domain::ports::{Engine, GuestFiles, Records, StartOptions, Stream, Volumes};
use sandbox_domain::runtime::capabilities::{
    Capabilities, Enforcement, EngineAddress, RuntimeTraits,
};
use sandbox_domain::runtime::instance::{Created, Diagnosis, Instance, Started, State};
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::{Given, Network, Runtime};
use sandbox_domain::state::identity::Labels;
use sandbox_domain::{Error, ErrorKind, Result};

use failures::{Outcome, refused, unreachable};
use pod_spec::Standard;
use startup::Remake;

const PING: Duration = Duration::from_secs(5);
const PAGE: u32 = 500;

pub const TRAITS: RuntimeTraits = RuntimeTraits {
    runtime: Runtime::Kube,
    is_engineless: false,
    // The node pulls, as the pod starts.
    inspects_images: false,
    drives_program: false,
    second_route_to: None,
    cluster: true,
    keeps_root: false,
    direct: false,
    networks: &[Network::On],
    at_best: Enforcement {
        cpus: true,
        memory: true,
        pids: false,
        disk: true,
        mount_options: false,
    },
};

pub struct Kube {
    connection: client::Connection,
    /// Empty inside a cluster.
    context: String,
    namespace: String,
    version: String,
}

impl Kube {
    /// `recorded` is where a task was last seen. It stays there when the user's current context changes.
    pub async fn reach(caller: &Caller, settings: &Given, recorded: Option<&str>) -> Result<Self> {
        let recorded = recorded.and_then(|endpoint| endpoint.rsplit_once('/'));
        let context = settings
            .kube_context
            .as_deref()
            .or(recorded.map(|(context, _)| context))
            .filter(|context| !context.is_empty());
        let (config, context) = config::load(caller, context).await.map_err(|reason| {
            let hint = "set KUBECONFIG or `kube_context` as for kubectl, or run in a pod with a service account";
            Error::new(ErrorKind::EngineUnavailable, format!("no cluster is configured: {reason}"), hint)
        })?;
        let namespace = settings
            .kube_namespace
            .as_deref()
            .or(recorded.map(|(_, namespace)| namespace))
            .unwrap_or(&config.default_namespace)
            .to_owned();
        let connection = client::Connection::new(config).map_err(|error| unreachable(&*error))?;
        let silent = |_| {
            Error::new(
                ErrorKind::EngineUnavailable,
                "the cluster gave no answer in 5 s",
                "check the network and `kube_context`",
            )
        };
        let version = tokio::time::timeout(PING, connection.client().apiserver_version())
            .await
            .map_err(silent)?
            .map_err(refused)?
            .git_version;
        Ok(Self { connection, context, namespace, version })
    }

    fn api<K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.connection.client(), &self.namespace)
    }

    /// `None` if the name is taken. Creations that run side by side conflict over a quota's books, and nothing is made then.
    async fn create_object<K>(&self, object: &K) -> Result<Option<K>>
    where
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
        K: Clone + std::fmt::Debug + serde::Serialize + serde::de::DeserializeOwned,
    {
        let mut tries = 0;
        loop {
            match self.api().create(&PostParams::default(), object).await {
                Err(kube::Error::Api(status))
                    if status.code == 409 && status.reason != "AlreadyExists" && tries < 12 =>
                {
                    tries += 1;
                    let scatter = RandomState::new().hash_one(tries) % (100 * tries);
                    tokio::time::sleep(Duration::from_millis(20 * tries + scatter)).await;
                }
                answer => return answer.unless_conflict(),
            }
        }
    }
}

#[async_trait]
impl Engine for Kube {
    fn traits(&self) -> RuntimeTraits {
        TRAITS
    }

    fn place(&self) -> EngineAddress {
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
        let created =
            match self.create_pod(&manifests::pod(plan, &guest.boot, Standard::Baseline)?).await {
                Err(error) if failures::wants_restricted(&error) => {
                    self.create_pod(&manifests::pod(plan, &guest.boot, Standard::Restricted)?).await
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
        let (mut query, mut instances) =
            (ListParams::default().labels(&selector.join(",")).limit(PAGE), Vec::new());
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
        let remake = (instance.state == State::Stopped).then_some(Remake::AsItIs);
        self.bring_up(&instance.id, remake, &launch.guest).await
    }

    /// A pod cannot be renamed, so it is made again, as at a wake.
    async fn promote(&self, id: &str, name: &str, launch: &StartOptions) -> Result<Started> {
        self.bring_up(id, Some(Remake::Named(name)), &launch.guest).await
    }

    async fn connect(&self, id: &str) -> Result<Stream> {
        // An exec goes by name alone, and the name may have passed to a successor. The bridge checks.
        let (name, uid) = pods::split(id);
        streams::exec(&self.api(), name, ["sh", "-c", include_str!("connect.sh"), "sh", uid]).await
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

    /// A pod cannot be stopped, but it can be given a deadline that has passed. It then stays, as a record.
    async fn stop(&self, id: &str) -> Result<()> {
        let (name, uid) = pods::split(id);
        match self.inspect(id).await?.map(|instance| instance.state) {
            Some(State::Running) => {
                let patch = Patch::Merge(
                    serde_json::json!({ "metadata": { "uid": uid }, "spec": { "activeDeadlineSeconds": 1 } }),
                );
                self.api::<Pod>()
                    .patch(name, &PatchParams::default(), &patch)
                    .await
                    .unless_changed()?;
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
        if !force
            && self
                .inspect(id)
                .await?
                .is_some_and(|instance| matches!(instance.state, State::Running | State::Starting))
        {
            return Ok(false);
        }
        self.delete_pod(id).await.map(|()| true)
    }

    fn volumes(&self) -> Option<&dyn Volumes> {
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
            MountSource::DurableVolume { task, .. } => names::fit_name(task),
            MountSource::Volume(claim) => claim.clone(),
            _ => return Ok(false),
        };
        // The Role allows a listing of claims, and no `get`.
        let query = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(!self
            .api::<PersistentVolumeClaim>()
            .list(&query)
            .await
            .map_err(refused)?
            .items
            .is_empty())
    }

    async fn purge(&self, task: &str) -> Result<()> {
        let (claims, name) = (self.api::<PersistentVolumeClaim>(), names::fit_name(task));
        if claims.delete(&name, &DeleteParams::default()).await.unless_changed()?.is_some() {
            // Until it is gone, the task's next pod would be given this claim and never start.
            pods::await_object(&claims, &name, |claim| claim.is_none().then_some(())).await?;
        }
        Ok(())
    }
}
