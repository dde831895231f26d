//! Reading, awaiting and deleting pods.

use std::fmt::Debug;
use std::time::UNIX_EPOCH;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{
    DeleteParams, ListParams, Patch, PatchParams, Preconditions, WatchEvent, WatchParams,
};
use kube::{Api, ResourceExt};
use sandbox_domain::Result;
use sandbox_domain::lifecycle::reap::LEFTOVER_AGE;
use sandbox_domain::runtime::instance::{Instance, State};
use sandbox_domain::state::identity::Labels;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cluster::Kube;
use crate::errors::{ResultExt, refused};
use crate::manifests::{DELIVERED, IDENTITY};
use crate::pod_status::{container_state, init_state, obstacle};

/// A sandbox's id: its pod's name and uid. The uid makes it name one incarnation.
pub fn id(pod: &Pod) -> String {
    format!("{}/{}", pod.name_any(), pod.uid().unwrap_or_default())
}

/// The pod's name and uid in an id.
pub fn split(id: &str) -> (&str, &str) {
    id.split_once('/').unwrap_or((id, ""))
}

fn millis(time: Option<&Time>) -> Option<u64> {
    time?.0.as_millisecond().try_into().ok().filter(|millis| *millis > 0)
}

pub fn instance(pod: &Pod) -> Instance {
    let exact = pod
        .annotations()
        .get(IDENTITY)
        .and_then(|json| serde_json::from_str::<(String, Labels)>(json).ok());
    let (name, labels) = exact.unwrap_or_else(|| (pod.name_any(), pod.labels().clone()));
    let status = pod.status.clone().unwrap_or_default();
    let container = init_state(pod).or(container_state(pod)).cloned().unwrap_or_default();
    let created = millis(pod.metadata.creation_timestamp.as_ref());
    let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
    let state = match status.phase.as_deref() {
        _ if pod.metadata.deletion_timestamp.is_some() => State::Removing,
        _ if container.terminated.is_some() => State::Stopped,
        Some("Succeeded" | "Failed") => State::Stopped,
        Some("Running") if pod.annotations().contains_key(DELIVERED) => State::Running,
        // Whoever waited for it has long since given up or died.
        Some("Pending")
            if obstacle(pod, false).zip(created).is_some_and(|((grace, _), created)| {
                created + grace.as_millis() as u64 + LEFTOVER_AGE.0 < now
            }) =>
        {
            State::Created
        }
        Some("Running" | "Pending") | None => State::Starting,
        Some(_) => State::Unknown,
    };
    let ended = container.terminated.as_ref();
    let conditions = status.conditions.iter().flatten();
    let last_change = conditions.filter_map(|it| millis(it.last_transition_time.as_ref())).max();
    let finished = millis(ended.and_then(|ended| ended.finished_at.as_ref()))
        .or(last_change)
        .filter(|_| state == State::Stopped);
    let of_container = ended.map(|ended| {
        let reason = ended.reason.as_deref().unwrap_or("Exited");
        format!("{reason} ({}) {}", ended.exit_code, ended.message.as_deref().unwrap_or_default())
    });
    let cause = status.message.or(of_container);
    Instance { id: id(pod), name, labels, state, created, finished, cause }
}

impl Kube {
    pub(crate) async fn pod(&self, id: &str) -> Result<Option<Pod>> {
        let named = self.api::<Pod>().get_opt(split(id).0).await.map_err(refused)?;
        Ok(named.filter(|pod| self::id(pod) == id))
    }

    /// Merges `patch` into that very pod. `None` if it is gone, or another has its name.
    pub(crate) async fn patch_pod(&self, id: &str, mut patch: Value) -> Result<Option<Pod>> {
        let (name, uid) = split(id);
        patch["metadata"]["uid"] = uid.into();
        self.api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unless_changed()
    }

    /// As [`await_object`], for that very pod. It is `None` once it is gone, or another has its name.
    pub(crate) async fn await_pod<T>(
        &self,
        id: &str,
        mut decide: impl FnMut(Option<&Pod>) -> Option<T>,
    ) -> Result<T> {
        await_object(&self.api::<Pod>(), split(id).0, |pod| {
            decide(pod.filter(|pod| self::id(pod) == id))
        })
        .await
    }

    /// Deletes that very pod, and waits until it is gone. With a grace of 0 the name would be free while the processes still ran.
    pub(crate) async fn delete_pod(&self, id: &str) -> Result<()> {
        let (name, uid) = split(id);
        let preconditions = Some(Preconditions { uid: Some(uid.into()), resource_version: None });
        let options =
            DeleteParams { preconditions, grace_period_seconds: Some(1), ..Default::default() };
        if self.api::<Pod>().delete(name, &options).await.unless_changed()?.is_some() {
            self.await_pod(id, |pod| pod.is_none().then_some(())).await?;
        }
        Ok(())
    }
}

/// Shows `decide` the object, and each change to it, until it gives an answer. The caller sets the deadline.
pub async fn await_object<K: Clone + DeserializeOwned + Debug, T>(
    api: &Api<K>,
    name: &str,
    mut decide: impl FnMut(Option<&K>) -> Option<T>,
) -> Result<T> {
    let selector = format!("metadata.name={name}");
    loop {
        let listed = api.list(&ListParams::default().fields(&selector)).await.map_err(refused)?;
        if let Some(answer) = decide(listed.items.first()) {
            return Ok(answer);
        }
        let version = listed.metadata.resource_version.unwrap_or_default();
        let query = WatchParams::default().fields(&selector);
        let mut events = std::pin::pin!(api.watch(&query, &version).await.map_err(refused)?);
        while let Some(Ok(event)) = events.next().await {
            let answer = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => decide(Some(&object)),
                WatchEvent::Deleted(_) => decide(None),
                WatchEvent::Bookmark(_) => None,
                WatchEvent::Error(_) => break,
            };
            if let Some(answer) = answer {
                return Ok(answer);
            }
        }
        // The server ends watches now and then. One that ends them at once must not be hammered.
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    }
}
