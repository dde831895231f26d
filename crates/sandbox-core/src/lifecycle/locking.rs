//! Keeping this host's callers of one task in order.

use std::time::Duration;

use sandbox_domain::faults::MachineFault;
use sandbox_domain::ports::Lock;
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep};

use crate::context::Context;

/// Longer than any holder's own deadlines. Pulls happen without the lock; only the copy of a very large home can outlast this.
const LOCK_PATIENCE: Duration = Duration::from_secs(180);
/// How many callers go through an engine to one task at once. More would only slow each other past their deadlines.
const TURNS: u64 = 4;

/// Proof that no other process of this host is changing the task's sandbox or record.
pub struct TaskLock {
    _held: Option<Lock>,
}

impl TaskLock {
    pub async fn take(context: &Context) -> Result<Self> {
        let started = Instant::now();
        loop {
            if let Some(lock) = Self::try_take(context, &context.identity.name())? {
                return Ok(lock);
            }
            if started.elapsed() > LOCK_PATIENCE {
                let task = context.identity.task.as_str();
                let message = format!(
                    "another process has been opening or removing task {task:?} for minutes"
                );
                return Err(Error::new(
                    ErrorKind::EngineUnavailable,
                    message,
                    "resume or end that process, and try again",
                ));
            }
            sleep(pause(started, Duration::from_millis(50))).await;
        }
    }

    /// For the task whose long-lived sandbox has this name.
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

/// A place among the few that may call the engine. It is only a courtesy, so an error grants one too.
pub struct Turn {
    _held: Option<Lock>,
}

impl Turn {
    /// A caller that has not waited yet tries every place, and after that one at random.
    pub fn try_take(context: &Context, waiting_since: Option<Instant>) -> Option<Self> {
        let random = u64::from_str_radix(&context.host.token(), 16).unwrap_or(0) % TURNS;
        let places = if waiting_since.is_some() { random..random + 1 } else { 0..TURNS };
        for place in places {
            match context.host.try_lock(&format!("{}.turn-{place}", context.identity.name())) {
                Ok(None) => {}
                taken => return Some(Self { _held: taken.ok().flatten() }),
            }
        }
        waiting_since
            .is_some_and(|since| since.elapsed() > LOCK_PATIENCE)
            .then_some(Self { _held: None })
    }
}

/// How long to wait before the next try: little at first, and up to `most`.
pub fn pause(started: Instant, most: Duration) -> Duration {
    (started.elapsed() / 8).clamp(Duration::from_millis(2), most)
}
