//! The locks that keep this host's callers of one task in order.

use std::time::Duration;

use sandbox_domain::diagnostics::machine_fault::MachineFault;
use sandbox_domain::mounts::directories::LOCKS;
use sandbox_domain::ports::{Lock, LockWait};
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use crate::context::Context;

/// How long to wait for a task's lock: longer than any holder's own deadlines. Pulls happen without the lock; only the
/// copy of a very large home can outlast this.
const LOCK_TIMEOUT: Duration = Duration::from_secs(180);
/// How many callers go through an engine to one task at once. More would only slow each other past their deadlines.
const ENGINE_SLOTS: u64 = 4;
/// How long to wait for a lock that is held while files are copied or compared.
const COPY_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const BUILD_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// Proof that no other process of this host is changing the task's sandbox or record.
pub struct TaskLock {
    _held: Option<Lock>,
}

impl TaskLock {
    pub async fn take(context: &Context) -> Result<Self> {
        let name = context.identity.name();
        let what = format!("task {:?}", context.identity.task.as_str());
        let try_take = || Self::try_take(context, &name);
        wait_for(&what, begin_wait(context, &name, LOCK_TIMEOUT), try_take).await
    }

    /// Locks the task whose long-lived sandbox has this name. `None` if another process holds the lock.
    pub fn try_take(context: &Context, name: &str) -> Result<Option<Self>> {
        match context.host.try_lock(name) {
            Ok(lock) => Ok(lock.map(|lock| Self { _held: Some(lock) })),
            // The lock has no file, so nobody holds it, and only going on can free some space.
            Err(error) if error.machine_fault() == Some(MachineFault::DiskFull) => {
                Ok(Some(Self { _held: None }))
            }
            Err(error) => Err(error),
        }
    }
}

/// One of the few slots for calling the engine. It only limits load, so an error grants one too.
pub struct EngineSlot {
    _held: Option<Lock>,
}

impl EngineSlot {
    /// Takes a free slot. A caller that has not waited yet tries every slot, and after that one at random.
    pub fn try_take(context: &Context, waiting_since: Option<Instant>) -> Option<Self> {
        let random = u64::from_str_radix(&context.host.token(), 16).unwrap_or(0) % ENGINE_SLOTS;
        let slots = if waiting_since.is_some() { random..random + 1 } else { 0..ENGINE_SLOTS };
        for slot in slots {
            match context.host.try_lock(&format!("{}.turn-{slot}", context.identity.name())) {
                Ok(None) => {}
                taken => return Some(Self { _held: taken.ok().flatten() }),
            }
        }
        waiting_since
            .is_some_and(|since| since.elapsed() > LOCK_TIMEOUT)
            .then_some(Self { _held: None })
    }
}

/// Takes the host's lock with this name, which guards a copy of `what`.
pub async fn lock_for_copy(context: &Context, name: &str, what: &str) -> Result<Lock> {
    wait_for(what, begin_wait(context, name, COPY_TIMEOUT), || context.host.try_lock(name)).await
}

/// Takes the host's lock with this name, which another build may hold for as long as its steps take.
pub async fn lock_for_build(context: &Context, name: &str, what: &str) -> Result<Lock> {
    wait_for(what, begin_wait(context, name, BUILD_TIMEOUT), || context.host.try_lock(name)).await
}

fn begin_wait(context: &Context, name: &str, timeout: Duration) -> LockWait {
    context.host.begin_wait(&context.host.state_dir().join(LOCKS).join(name), timeout)
}

/// Tries for the lock on `what` until it is free, or `wait` gives up.
pub async fn wait_for<T>(
    what: &str,
    mut wait: LockWait,
    try_take: impl Fn() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    if let Some(lock) = try_take()? {
        return Ok(lock);
    }
    tracing::debug!("waiting for the lock on {what}");
    loop {
        sleep(retry_delay(started, Duration::from_millis(50))).await;
        if let Some(lock) = try_take()? {
            tracing::debug!(ms = started.elapsed().as_millis(), "got the lock on {what}");
            return Ok(lock);
        }
        let hint = "resume or end that process, and try again";
        wait(started.elapsed()).map_err(|why| {
            Error::new(ErrorKind::Busy, format!("cannot use {what}: {why}"), hint)
        })?;
    }
}

/// How long to wait before the next try: little at first, and up to `max`.
pub fn retry_delay(started: Instant, max: Duration) -> Duration {
    (started.elapsed() / 8).clamp(Duration::from_millis(2), max)
}
