//! From a new or stopped pod to one whose guest runs, or to the cluster's reason why not.

use std::time::{Duration, UNIX_EPOCH};

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use sandbox_domain::runtime::instance::{Started, State};
use sandbox_domain::{Error, ErrorKind, Result};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use crate::cluster::{Kube, PAGE_SIZE};
use crate::errors::{refused, timed_out};
use crate::pod_status::{blocking_warning, container_state, is_throttled, obstacle};
use crate::{exec, manifests, pods};

/// How often a waiting pod's events are read, first when it is this old. A mount or network that fails shows only there.
const EVENTS_INTERVAL: Duration = Duration::from_secs(45);
/// The least wait before the events are read, so that the pod's status is heard first.
const MIN_EVENTS_DELAY: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
async fn with_timeout<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| timed_out(CALL_TIMEOUT, "check its health, and try again");
    timeout(CALL_TIMEOUT, call).await.map_err(silent)?
}

/// The name under which a pod is deleted and made again from its spec.
#[derive(Clone, Copy)]
pub enum Recreate<'a> {
    AsItIs,
    Named(&'a str),
}

impl Kube {
    /// Waits for the pod's container, and delivers the guest to it.
    pub(crate) async fn bring_up(
        &self,
        id: &str,
        recreate: Option<Recreate<'_>>,
        guest: &[u8],
    ) -> Result<Started> {
        let Some(pod) = with_timeout(self.prepare(id, recreate)).await? else {
            return Ok(Started::Gone);
        };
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
        tracing::debug!(id, age = ?age(&pod), "the container runs; delivering the guest");
        if let Err(error) =
            with_timeout(exec::deliver(&self.api(), pods::split(&id).0, guest)).await
        {
            let is_gone = with_timeout(self.pod(&id)).await?.is_none();
            return if is_gone { Ok(Started::Gone) } else { Err(error) };
        }
        let patch = json!({ "metadata": { "annotations": { manifests::DELIVERED: "delivered" } } });
        let marked = with_timeout(self.patch_pod(&id, patch)).await?;
        Ok(marked.map_or(Started::Gone, |_| Started::Running(id)))
    }

    /// Replaces a stopped pod, and isolates the new one. No command can run before that, since there is no guest yet.
    async fn prepare(&self, id: &str, recreate: Option<Recreate<'_>>) -> Result<Option<Pod>> {
        let Some(pod) = self.pod(id).await? else { return Ok(None) };
        let Some(recreate) = recreate else {
            // Whoever created it may have died before its policy was there.
            self.isolate(&pod).await?;
            return Ok(Some(pod));
        };
        let renamed = if let Recreate::Named(name) = recreate { Some(name) } else { None };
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
            let runs = container_state(pod).is_some_and(|state| state.running.is_some());
            (runs || pods::instance(pod).state == State::Stopped).then(|| Some(pod.clone()))
        });
        let given_up = async {
            let started = Instant::now();
            let mut delay = EVENTS_INTERVAL.saturating_sub(age).max(MIN_EVENTS_DELAY);
            loop {
                let obstacle = blocked.borrow_and_update().clone();
                if let Some((grace, error)) = &obstacle {
                    tracing::debug!(id, ?grace, %error, "the pod is held up");
                }
                tokio::select! {
                    Ok(()) = blocked.changed() => {}
                    () = sleep(obstacle.as_ref().map_or(delay, |(grace, _)| *grace)) => match obstacle {
                        Some((_, error)) => return Err(error),
                        None => {
                            with_timeout(self.check_events(id, started.elapsed())).await?;
                            delay = EVENTS_INTERVAL;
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

    /// Fails if the pod's events say that it will not start. A pull may take any time, so nothing else ends the wait.
    async fn check_events(&self, id: &str, waited: Duration) -> Result<()> {
        let query = ListParams::default()
            .fields(&format!("involvedObject.uid={}", pods::split(id).1))
            .limit(PAGE_SIZE);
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
