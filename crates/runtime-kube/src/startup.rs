//! From a new or stopped pod to one whose guest runs, or to the cluster's reason why not.

use std::time::{Duration, UNIX_EPOCH};

use k8s_openapi::api::core::v1::{ContainerStateWaiting, Event, Pod};
use kube::ResourceExt;
use kube::api::{ListParams, Patch, PatchParams};
use sandbox_domain::runtime::instance::{Started, State};
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::failures::{Outcome, refused};
use crate::{Kube, manifests, pods, streams};

/// A node that is asked for many images at once refuses some, and tries them again later.
const THROTTLED: Duration = Duration::from_secs(10 * 60);
/// For a pod that does not say how long it may wait for a node.
const UNSCHEDULABLE: Duration = Duration::from_secs(5);
/// A volume may have to be provisioned first.
const UNBOUND_CLAIM: Duration = Duration::from_secs(30);
/// A mount or network that fails shows only in events. They are read when the pod is this old, and at this interval.
const QUIET: Duration = Duration::from_secs(45);
/// Time to hear the pod's status first.
const MIN_QUIET: Duration = Duration::from_secs(1);
const CALL: Duration = Duration::from_secs(60);
/// The reasons of the warnings with which a pod does not start. A node also repeats harmless ones.
const BLOCKING: [&str; 6] = [
    "FailedAttachVolume",
    "FailedCreatePodContainer",
    "FailedCreatePodSandBox",
    "FailedMapVolume",
    "FailedMount",
    "NetworkNotReady",
];
/// The reasons of the events that come only once a pod has its volumes and its network.
const PROGRESS: [&str; 4] = ["Pulling", "Pulled", "Created", "Started"];
/// After this, any warning that repeats is taken for the cause, unless an image is being pulled.
const STALL_TIMEOUT: Duration = Duration::from_secs(10 * 60);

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
        let Some(pod) = promptly(self.prepare(id, remake)).await? else { return Ok(Started::Gone) };
        let id = pods::id(&pod);
        let Some(pod) = self.await_container(&id, age(&pod)).await? else {
            return Ok(Started::Gone);
        };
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
    async fn prepare(&self, id: &str, remake: Option<Remake<'_>>) -> Result<Option<Pod>> {
        let Some(pod) = self.pod(id).await? else { return Ok(None) };
        let Some(remake) = remake else {
            // Whoever created it may have died before its policy was there.
            self.isolate(&pod).await?;
            return Ok(Some(pod));
        };
        let renamed = if let Remake::Named(name) = remake { Some(name) } else { None };
        let successor = manifests::successor(&pod, renamed)?;
        self.delete_pod(id).await?;
        self.create_pod(&successor).await
    }

    /// The pod once its container has started or ended. `None` if it is removed first.
    async fn await_container(&self, id: &str, age: Duration) -> Result<Option<Pod>> {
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
            let started = Instant::now();
            let mut quiet = QUIET.saturating_sub(age).max(MIN_QUIET);
            loop {
                let obstacle = blocked.borrow_and_update().clone();
                tokio::select! {
                    Ok(()) = blocked.changed() => {}
                    () = sleep(obstacle.as_ref().map_or(quiet, |(patience, _)| *patience)) => match obstacle {
                        Some((_, error)) => return Err(error),
                        None => {
                            promptly(self.check_events(id, started.elapsed())).await?;
                            quiet = QUIET;
                        }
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
    async fn check_events(&self, id: &str, waited: Duration) -> Result<()> {
        let query = ListParams::default()
            .fields(&format!("involvedObject.uid={}", pods::split(id).1))
            .limit(crate::PAGE);
        let events = self.api::<Event>().list(&query).await.map_err(refused)?.items;
        match blocking_warning(&events, waited).and_then(|event| event.message.as_ref()) {
            Some(message) => Err(Error::new(
                ErrorKind::StartFailed,
                format!("the pod cannot start: {message}"),
                "check `oci_runtime`, the mounts and the node",
            )),
            None => Ok(()),
        }
    }
}

/// How long ago the pod was created.
fn age(pod: &Pod) -> Duration {
    let created = pods::instance(pod).created.map(Duration::from_millis);
    created.and_then(|created| (UNIX_EPOCH + created).elapsed().ok()).unwrap_or_default()
}

/// The warning that says why a pod, which we have `waited` for, is not going to start.
fn blocking_warning(events: &[Event], waited: Duration) -> Option<&Event> {
    let has_reason = |event: &Event, reasons: &[&str]| {
        event.reason.as_deref().is_some_and(|reason| reasons.contains(&reason))
    };
    // Times are in whole seconds, so of two at once the later in the list counts.
    let progress = events.iter().filter(|event| has_reason(event, &PROGRESS));
    let progress = progress.max_by_key(|event| last_seen(event));
    let persists = |event: &&Event| {
        let repeats = event.series.as_ref().and_then(|series| series.count).or(event.count);
        // The pod's own status tells of these.
        let message = event.message.as_deref().unwrap_or_default();
        let is_of_pull = ["QPS exceeded", "ErrImagePull", "ImagePullBackOff"]
            .iter()
            .any(|sign| message.contains(sign));
        event.type_.as_deref() == Some("Warning")
            && !has_reason(event, &["FailedScheduling"])
            && !is_of_pull
            && repeats.unwrap_or(1) > 2
            && progress.is_none_or(|progress| last_seen(event) > last_seen(progress))
    };
    let mut warnings = events.iter().filter(persists);
    let is_pulling = progress.is_some_and(|event| has_reason(event, &["Pulling"]));
    let is_stalled = waited > STALL_TIMEOUT && !is_pulling;
    let blocking = warnings.clone().rfind(|event| has_reason(event, &BLOCKING));
    blocking.or(warnings.next_back().filter(|_| is_stalled))
}

/// In milliseconds since 1970, from whichever version of the API wrote the event.
fn last_seen(event: &Event) -> Option<i64> {
    let of_series = event.series.as_ref().and_then(|series| series.last_observed_time.as_ref());
    let precise = of_series.or(event.event_time.as_ref()).map(|time| time.0);
    let plain = event.last_timestamp.as_ref().map(|time| time.0);
    precise.max(plain).map(|time| time.as_millisecond())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each event is its reason, how often it came, and the second at which it last did.
    fn verdict(events: &[(&str, u32, u32)], waited: Duration) -> Option<String> {
        let event = |(reason, count, second): &(&str, u32, u32)| {
            let kind = if PROGRESS.contains(reason) { "Normal" } else { "Warning" };
            let time = format!("2026-01-01T00:00:{second:02}Z");
            let event = json!({"metadata": {}, "involvedObject": {}, "type": kind, "reason": reason, "count": count, "lastTimestamp": time});
            serde_json::from_value(event).unwrap()
        };
        let events: Vec<Event> = events.iter().map(event).collect();
        blocking_warning(&events, waited)?.reason.clone()
    }

    #[test]
    fn a_failure_ends_the_wait_only_if_it_repeats_and_the_pod_has_not_got_past_it() {
        assert_eq!(verdict(&[("FailedMount", 2, 9)], QUIET), None);
        assert_eq!(verdict(&[("FailedMount", 5, 9), ("Pulling", 1, 20)], QUIET), None);
        let again = [("Pulled", 1, 5), ("FailedCreatePodSandBox", 5, 9), ("Other", 9, 30)];
        assert_eq!(verdict(&again, QUIET).unwrap(), "FailedCreatePodSandBox");
    }

    #[test]
    fn another_warning_ends_it_only_after_a_long_time_with_no_pull() {
        assert_eq!(verdict(&[("Other", 9, 30)], QUIET), None);
        assert_eq!(verdict(&[("Pulling", 1, 5), ("Other", 9, 30)], 2 * STALL_TIMEOUT), None);
        assert_eq!(verdict(&[("Other", 9, 30)], 2 * STALL_TIMEOUT).unwrap(), "Other");
    }
}
