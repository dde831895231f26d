//! A namespace of a cluster, and typed access to its objects.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use kube::Api;
use kube::api::PostParams;
use sandbox_domain::settings::Given;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::time::timeout;

use crate::errors::{ResultExt, refused, timed_out, unreachable};
use crate::{connection, kubeconfig};

const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// How many objects one request lists.
pub const PAGE_SIZE: u32 = 500;

/// One namespace of a cluster.
pub struct Kube {
    connection: connection::Connection,
    /// The kubeconfig's context. Empty inside a cluster.
    pub(crate) context: String,
    pub(crate) namespace: String,
    pub(crate) version: String,
}

impl Kube {
    /// Connects to the cluster. `recorded` is where a task was last seen, and it stays there when the user's current context changes.
    pub async fn reach(caller: &Caller, settings: &Given, recorded: Option<&str>) -> Result<Self> {
        let recorded = recorded.and_then(|endpoint| endpoint.rsplit_once('/'));
        let context = settings.kube_context.as_deref().or(recorded.map(|(context, _)| context));
        let context = context.filter(|context| !context.is_empty());
        let (config, context) = kubeconfig::load(caller, context).await.map_err(|reason| {
            let hint = "set KUBECONFIG or `kube_context` as for kubectl, or run in a pod with a service account";
            Error::new(ErrorKind::EngineUnavailable, format!("no cluster is configured: {reason}"), hint)
        })?;
        let namespace = settings.kube_namespace.as_deref().or(recorded.map(|(_, name)| name));
        let namespace = namespace.unwrap_or(&config.default_namespace).to_owned();
        let connection =
            connection::Connection::new(config).map_err(|error| unreachable(&*error))?;
        let silent = |_| timed_out(PING_TIMEOUT, "check the network and `kube_context`");
        let answer = timeout(PING_TIMEOUT, connection.client().apiserver_version()).await;
        let version = answer.map_err(silent)?.map_err(refused)?.git_version;
        Ok(Self { connection, context, namespace, version })
    }

    pub(crate) fn api<
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    >(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.connection.client(), &self.namespace)
    }

    /// Creates the object. `None` if the name is taken.
    ///
    /// Creations that run side by side conflict over a quota's usage, and nothing is made then, so that is retried.
    pub(crate) async fn create_object<K>(&self, object: &K) -> Result<Option<K>>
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
                    tracing::debug!(tries, reason = status.message, "retrying a creation");
                    let jitter = RandomState::new().hash_one(tries) % (100 * tries);
                    tokio::time::sleep(Duration::from_millis(20 * tries + jitter)).await;
                }
                answer => return answer.unless_conflict(),
            }
        }
    }
}
