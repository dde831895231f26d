//! Reading a pod's status and events for what keeps it from starting.
//!
//! A pod that cannot be scheduled is an error after `kube_schedule_timeout`, or after at least 30 s if it waits for its
//! claim. A failed pull is an error at once, and so is a mount or a network that fails again and again. A throttled
//! pull or any other warning is waited out for up to 10 minutes. Each error has the cluster's own words.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerState, ContainerStateWaiting, Event, Pod};
use kube::ResourceExt;
use sandbox_domain::{Error, ErrorKind};

use crate::manifests;
use crate::pod_spec::CONTAINER;

/// How long a pull may be throttled. A node that is asked for many images at once refuses some, and tries them again later.
const THROTTLED_PULL_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How long a pod may wait for a node, if it does not say.
const DEFAULT_SCHEDULE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a pod may wait for its claim, whose volume may have to be provisioned first.
const UNBOUND_CLAIM_TIMEOUT: Duration = Duration::from_secs(30);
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

pub fn container_state(pod: &Pod) -> Option<&ContainerState> {
    let containers = pod.status.as_ref()?.container_statuses.as_ref()?;
    containers.iter().find(|container| container.name == CONTAINER)?.state.as_ref()
}

/// The state of the init container, unless that has done its work.
pub fn init_state(pod: &Pod) -> Option<&ContainerState> {
    let states = pod.status.as_ref()?.init_container_statuses.iter().flatten();
    let is_done =
        |state: &ContainerState| state.terminated.as_ref().is_some_and(|end| end.exit_code == 0);
    states.filter_map(|container| container.state.as_ref()).find(|state| !is_done(state))
}

fn waiting(pod: &Pod) -> Option<&ContainerStateWaiting> {
    init_state(pod).or(container_state(pod))?.waiting.as_ref()
}

/// Whether the pull that last failed was only one too many. `None` if the pod does not say just now.
pub fn is_throttled(pod: &Pod) -> Option<bool> {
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
        let details = waiting.message.as_deref().unwrap_or_default();
        let message = format!("the pod cannot start: {reason}: {details}");
        let is_of_image = reason.contains("Image");
        let kind = if is_of_image { ErrorKind::ImageUnavailable } else { ErrorKind::StartFailed };
        let hint = if is_of_image {
            "check the image's name, and `kube_pull_secrets` for a private registry"
        } else if message.contains("runAsNonRoot") {
            "this namespace takes only users that are not root, and given by number; use {set kube_user=1000}"
        } else {
            "check the image and the mounts"
        };
        let grace = if is_throttled { THROTTLED_PULL_TIMEOUT } else { Duration::ZERO };
        return Some((grace, Error::new(kind, message, hint)));
    }
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let why = conditions
        .find(|condition| condition.type_ == "PodScheduled" && condition.status == "False")?
        .message
        .as_deref()?;
    let given = pod
        .annotations()
        .get(manifests::SCHEDULE_TIMEOUT)
        .and_then(|millis| millis.parse::<u32>().ok());
    let given =
        given.map_or(DEFAULT_SCHEDULE_TIMEOUT, |millis| Duration::from_millis(millis.into()));
    let error = |hint| {
        Error::new(ErrorKind::StartFailed, format!("the pod cannot be scheduled: {why}"), hint)
    };
    if why.to_lowercase().contains("persistentvolumeclaim") {
        let hint = "check `kube_storage_class`, and use {purge} to change it; or use {set persistent=false}";
        return Some((UNBOUND_CLAIM_TIMEOUT.max(given), error(hint)));
    }
    let hint = "check `kube_node_selector` and `kube_tolerations`, or give an autoscaler more time with {set kube_schedule_timeout}";
    Some((given, error(hint)))
}

/// The warning that says why a pod, which we have `waited` for, is not going to start.
pub fn blocking_warning(events: &[Event], waited: Duration) -> Option<&Event> {
    let has_reason = |event: &Event, reasons: &[&str]| {
        event.reason.as_deref().is_some_and(|reason| reasons.contains(&reason))
    };
    // Times are in whole seconds, so of two at once the later in the list counts.
    let progress = events.iter().filter(|event| has_reason(event, &PROGRESS));
    let progress = progress.max_by_key(|event| last_seen(event));
    let persists = |event: &&Event| {
        let repeats = event.series.as_ref().and_then(|series| series.count).or(event.count);
        // The pod's own status reports these.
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

/// When the event last came, in milliseconds since 1970, from whichever version of the API wrote it.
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

    const SHORT: Duration = Duration::from_secs(45);

    /// Each event is its reason, how often it came, and the second at which it last did.
    fn decide(events: &[(&str, u32, u32)], waited: Duration) -> Option<String> {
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
        assert_eq!(decide(&[("FailedMount", 2, 9)], SHORT), None);
        assert_eq!(decide(&[("FailedMount", 5, 9), ("Pulling", 1, 20)], SHORT), None);
        let again = [("Pulled", 1, 5), ("FailedCreatePodSandBox", 5, 9), ("Other", 9, 30)];
        assert_eq!(decide(&again, SHORT).unwrap(), "FailedCreatePodSandBox");
    }

    #[test]
    fn another_warning_ends_it_only_after_a_long_time_with_no_pull() {
        assert_eq!(decide(&[("Other", 9, 30)], SHORT), None);
        assert_eq!(decide(&[("Pulling", 1, 5), ("Other", 9, 30)], 2 * STALL_TIMEOUT), None);
        assert_eq!(decide(&[("Other", 9, 30)], 2 * STALL_TIMEOUT).unwrap(), "Other");
    }
}
