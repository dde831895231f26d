//! From a new or stopped pod to one whose guest runs, or to the cluster's reason why not.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStateWaiting, Event, Pod};
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use sandbox_domain::instance::{Started, State};
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::failures::{Outcome, refused};
use crate::{Kube, manifests, pods, streams};

/// A node that is asked for many images at once refuses some, and tries them again later.
const THROTTLED: Duration = Duration::from_secs(10 * 60);
/// For a pod that does not say how long it may wait for a node.
const UNSCHEDULABLE: Duration = Duration::from_secs(5);
/// A volume may have to be provisioned first.
const UNBOUND_CLAIM: Duration = Duration::from_secs(30);
/// A mount or network that fails shows only in events. They are read each time this has passed.
const QUIET: Duration = Duration::from_secs(45);
const CALL: Duration = Duration::from_secs(60);

fn waiting(pod: &Pod) -> Option<&ContainerStateWaiting> {
    pods::preparation_state(pod).or(pods::container_state(pod))?.waiting.as_ref()
}

/// Whether the pull that last failed was only one too many. `None` if the pod does not say just now.
fn is_throttled(pod: &Pod) -> Option<bool> {
    let waiting = waiting(pod)?;
    let is_throttled = waiting.message.as_ref()?.contains("QPS exceeded");
    (is_throttled || waiting.reason.as_deref() != Some("ImagePullBackOff")).then_some(is_throttled)
}

/// What keeps a pod from starting, and how long it is given to pass.
pub fn obstacle(pod: &Pod, is_throttled: bool) -> Option<(Duration, Error)> {
    if let Some(waiting) = waiting(pod) {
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
            false if message.contains("runAsNonRoot") => (
                ErrorKind::StartFailed,
                "this namespace takes only users that are not root, and given by number; use {set kube_user=1000}",
            ),
            false => (ErrorKind::StartFailed, "check the image and the mounts"),
        };
        return Some((
            if is_throttled { THROTTLED } else { Duration::ZERO },
            Error::new(kind, message, hint),
        ));
    }
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let why = conditions
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")?
        .message
        .as_deref()?;
    let given =
        pod.annotations().get(manifests::PATIENCE).and_then(|millis| millis.parse::<u32>().ok());
    let given = given.map_or(UNSCHEDULABLE, |millis| Duration::from_millis(millis.into()));
    let (patience, hint) = match why.to_lowercase().contains("persistentvolumeclaim") {
        true => (
            UNBOUND_CLAIM.max(given),
            "check `kube_storage_class`, and use {purge} to change it; or use {set persistent=false}",
        ),
        false => (
            given,
            "check `kube_node_selector` and `kube_tolerations`, or give an autoscaler more time with {set kube_schedule_timeout}",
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
        let Some(pod) = self.pod(id).await? else { return Ok(None) };
        let Some(remake) = remake else {
            // Whoever created it may have died before its policy was there.
            self.isolate(&pod).await?;
            return Ok(Some(pods::id(&pod)));
        };
        let renamed = if let Remake::Named(name) = remake { Some(name) } else { None };
        let successor = manifests::successor(&pod, renamed)?;
        self.delete_pod(id).await?;
        Ok(self.create_pod(&successor).await?.as_ref().map(pods::id))
    }

    /// The pod once its container has started or ended. `None` if it is removed first.
    async fn await_container(&self, id: &str) -> Result<Option<Pod>> {
        let (report, mut blocked) = watch::channel(None);
        let mut throttled = false;
        let settled = self.await_pod(id, |pod| {
            let Some(pod) = pod.filter(|pod| pod.metadata.deletion_timestamp.is_none()) else {
                return Some(None);
            };
            throttled = is_throttled(pod).unwrap_or(throttled);
            let now = obstacle(pod, throttled);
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
            // The pod's own status tells of these.
            let message = event.message.as_deref().unwrap_or_default();
            let is_of_pull = ["QPS exceeded", "ErrImagePull", "ImagePullBackOff"]
                .iter()
                .any(|sign| message.contains(sign));
            event.reason.as_deref() != Some("FailedScheduling")
                && !is_of_pull
                && event.count.unwrap_or(1) > 2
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
