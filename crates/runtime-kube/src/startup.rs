//! From a new or stopped pod to one whose guest runs, or to the cluster's reason why not.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use sandbox_domain::instance::{Started, State};
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::failures::{Outcome, refused};
use crate::{Kube, manifests, pods, streams};

/// The scheduler's first "no" is often mended in a moment, as when another pod is just ending.
const UNSCHEDULABLE: Duration = Duration::from_secs(5);
/// A volume may have to be provisioned first.
const UNBOUND_CLAIM: Duration = Duration::from_secs(30);
/// A mount or network that fails shows only in events. They are read each time this has passed.
const QUIET: Duration = Duration::from_secs(45);
const CALL: Duration = Duration::from_secs(60);

/// What keeps a pod from starting, and how long it is given to pass.
pub fn obstacle(pod: &Pod) -> Option<(Duration, Error)> {
    if let Some(waiting) = pods::container_state(pod).and_then(|state| state.waiting.as_ref()) {
        let reason = waiting.reason.as_deref().filter(|reason| {
            ["Err", "BackOff", "Invalid"].iter().any(|sign| reason.contains(sign))
        })?;
        let message = format!(
            "the pod cannot start: {reason}: {}",
            waiting.message.as_deref().unwrap_or_default()
        );
        let (kind, hint) = match reason.contains("Image") {
            true => (
                ErrorKind::ImageUnavailable,
                "check the image's name, and `kube_pull_secrets` for a private registry",
            ),
            false => (ErrorKind::StartFailed, "check the image and the mounts"),
        };
        return Some((Duration::ZERO, Error::new(kind, message, hint)));
    }
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let why = conditions
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")?
        .message
        .as_deref()?;
    let (patience, hint) = match why.to_lowercase().contains("persistentvolumeclaim") {
        true => (
            UNBOUND_CLAIM,
            "check `kube_storage_class`, and use {purge} to change it; or use {set persistent=false}",
        ),
        false => (
            UNSCHEDULABLE,
            "check `kube_node_selector` and `kube_tolerations`, or try again when the cluster has room",
        ),
    };
    Some((
        patience,
        Error::new(ErrorKind::StartFailed, format!("the pod cannot be scheduled: {why}"), hint),
    ))
}

async fn promptly<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| {
        Error::new(
            ErrorKind::EngineUnavailable,
            "the cluster did not answer in 60 s",
            "check its health, and try again",
        )
    };
    timeout(CALL, call).await.map_err(silent)?
}

/// A pod that is to be deleted, and made again from its spec.
#[derive(Clone, Copy)]
pub enum Remake<'a> {
    AsItIs,
    Named(&'a str),
}

impl Kube {
    pub(crate) async fn bring_up(
        &self,
        id: &str,
        remake: Option<Remake<'_>>,
        guest: &[u8],
    ) -> Result<Started> {
        let Some(id) = promptly(self.prepare(id, remake)).await? else { return Ok(Started::Gone) };
        let Some(pod) = self.await_container(&id).await? else { return Ok(Started::Gone) };
        let instance = pods::instance(&pod);
        match (instance.state, instance.cause.unwrap_or_default()) {
            (State::Running, _) => return Ok(Started::Running(id)),
            (State::Stopped, cause) if cause.contains("\"sh\": executable file not found") => {
                return Ok(Started::Broken(format!("the image has no shell: {cause}")));
            }
            (State::Stopped, cause) => return Ok(Started::Broken(cause)),
            _ => {}
        }
        let (name, uid) = pods::split(&id);
        if let Err(error) = promptly(streams::deliver(&self.api(), name, guest)).await {
            return if promptly(self.pod(&id)).await?.is_some() {
                Err(error)
            } else {
                Ok(Started::Gone)
            };
        }
        let patch = Patch::Merge(
            serde_json::json!({ "metadata": { "uid": uid, "annotations": { manifests::DELIVERED: "delivered" } } }),
        );
        let marked = promptly(async {
            self.api::<Pod>().patch(name, &PatchParams::default(), &patch).await.unless_changed()
        })
        .await?;
        Ok(marked.map_or(Started::Gone, |_| Started::Running(id.clone())))
    }

    /// Replaces a stopped pod, and isolates the new one. No command can run before that, since there is no guest yet.
    async fn prepare(&self, id: &str, remake: Option<Remake<'_>>) -> Result<Option<String>> {
        let Some(mut pod) = self.pod(id).await? else { return Ok(None) };
        if let Some(remake) = remake {
            let renamed = if let Remake::Named(name) = remake { Some(name) } else { None };
            let successor = manifests::successor(&pod, renamed)?;
            self.delete_pod(id).await?;
            let Some(created) = self
                .api::<Pod>()
                .create(&PostParams::default(), &successor)
                .await
                .unless_conflict()?
            else {
                return Ok(None);
            };
            pod = created;
        }
        if let Some(policy) = manifests::network_policy(&pod) {
            self.api::<NetworkPolicy>()
                .create(&PostParams::default(), &policy)
                .await
                .unless_conflict()?;
        }
        Ok(Some(pods::id(&pod)))
    }

    /// The pod once its container has started or ended. `None` if it is removed first.
    async fn await_container(&self, id: &str) -> Result<Option<Pod>> {
        let (report, mut blocked) = watch::channel(None);
        let settled = self.await_pod(id, |pod| {
            let Some(pod) = pod.filter(|pod| pod.metadata.deletion_timestamp.is_none()) else {
                return Some(None);
            };
            let now = obstacle(pod);
            report.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
            let runs = pods::container_state(pod).is_some_and(|state| state.running.is_some());
            (runs || pods::instance(pod).state == State::Stopped).then(|| Some(pod.clone()))
        });
        let given_up = async {
            loop {
                let obstacle = blocked.borrow_and_update().clone();
                tokio::select! {
                    Ok(()) = blocked.changed() => {}
                    () = sleep(obstacle.as_ref().map_or(QUIET, |(patience, _)| *patience)) => match obstacle {
                        Some((_, error)) => return Err(error),
                        None => promptly(self.check_events(id)).await?,
                    },
                }
            }
        };
        tokio::select! {
            settled = settled => settled,
            error = given_up => error,
        }
    }

    /// A pull may take any time, so only a failure that the node reports ends the wait.
    async fn check_events(&self, id: &str) -> Result<()> {
        let query = ListParams::default()
            .fields(&format!("involvedObject.uid={},type=Warning", pods::split(id).1))
            .limit(crate::PAGE);
        let events = self.api::<Event>().list(&query).await.map_err(refused)?.items;
        let persistent = |event: &&Event| {
            event.reason.as_deref() != Some("FailedScheduling") && event.count.unwrap_or(1) > 2
        };
        match events.iter().rfind(persistent).and_then(|event| event.message.as_ref()) {
            Some(message) => Err(Error::new(
                ErrorKind::StartFailed,
                format!("the pod cannot start: {message}"),
                "check `oci_runtime`, the mounts and the node",
            )),
            None => Ok(()),
        }
    }
}
