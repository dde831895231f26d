//! What a sandbox uses. Asking neither wakes it nor keeps it awake.

use std::time::Duration;

use sandbox_domain::mounts::directories::task_dir;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::state::record::{CreationMetadata, ManagedSandbox};
use sandbox_protocol::usage::Counters;
use sandbox_protocol::{Reply, Request};
use serde::Serialize;

use crate::context::Context;
use crate::guest::request::query;
use crate::lifecycle::find::Located;

/// What a sandbox uses, as far as that is known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// Its memory, without the cache that the kernel would drop first.
    pub memory_bytes: Option<u64>,
    /// The time that it has had of all CPUs since it last started.
    pub cpu_seconds: Option<f64>,
    /// Its processes and threads.
    pub pids: Option<u64>,
    /// What the task's durable directories and snapshots take on this host, and what its sandbox has written to its root.
    pub disk_bytes: Option<u64>,
}

/// How much to measure.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Only what takes no call to an engine, and no walk through directories.
    Quick,
    Full,
}

pub async fn usage(context: &Context, located: &Located, detail: Detail) -> Usage {
    let metadata = &located.sandbox.metadata;
    let Counters { memory_bytes, cpu_millis, pids, .. } = counters(context, located, detail).await;
    let mut disk_bytes = None;
    if detail == Detail::Full {
        let root = async { located.engine.roots()?.size(&located.sandbox.instance.id).await.ok()? };
        let (durable, root) = tokio::join!(size_of_task_dir(context, metadata), root);
        // A task's directory that could not be measured would make any sum too small.
        let has_no_dir = !metadata.effective().persistent;
        disk_bytes = durable.map(|bytes| bytes + root.unwrap_or(0)).or(root.filter(|_| has_no_dir));
    }
    let cpu_seconds = cpu_millis.map(|millis| millis as f64 / 1000.0);
    Usage { memory_bytes, cpu_seconds, pids, disk_bytes }
}

pub async fn size_of_task_dir(context: &Context, metadata: &CreationMetadata) -> Option<u64> {
    let dir = task_dir(context.host.state_dir(), &context.identity_of(metadata).name());
    if metadata.private && !metadata.effective().persistent {
        return None;
    }
    context.host.size_of(&dir).await
}

/// Reads the sandbox's counters from its cgroup on this host or, failing that, from its guest.
async fn counters(context: &Context, located: &Located, detail: Detail) -> Counters {
    let Located { engine, sandbox: ManagedSandbox { instance, metadata } } = located;
    let mut seen = Counters::default();
    if matches!(instance.state, State::Running | State::Paused) {
        [seen.memory_bytes, seen.cpu_millis, seen.pids] = context.host.cgroup_usage(&instance.id);
    }
    // The guest of release 0.1, which stored no binds, would take the question for work.
    if seen.memory_bytes.is_some() || instance.state != State::Running || metadata.binds.is_none() {
        return seen;
    }
    let seconds = match detail {
        Detail::Full => 10,
        Detail::Quick if engine.traits().has_no_daemon => 1,
        Detail::Quick => return seen,
    };
    match query(&**engine, &instance.id, &Request::Usage, Duration::from_secs(seconds)).await {
        Some(Reply::Usage(reported)) => seen.or(reported),
        _ => seen,
    }
}
