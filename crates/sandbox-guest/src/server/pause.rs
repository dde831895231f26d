//! Holding the processes still until a host resumes them, and the deadline at which the sandbox pauses or stops.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::best_effort::best_effort;
use crate::process::tree;

/// A deadline further off than this is put here, so that no clock overflows.
const MAX_DEADLINE: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

#[derive(Default)]
pub struct Pause {
    /// While it is paused, the processes that were stopped for that.
    stopped: watch::Sender<Option<Vec<Pid>>>,
    deadline: watch::Sender<Option<Deadline>>,
}

#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    pauses: bool,
}

impl Pause {
    /// Whether a host has paused it or given it a deadline.
    pub fn is_leased(&self) -> bool {
        self.stopped.borrow().is_some() || self.deadline.borrow().is_some()
    }

    /// Stops every process but the `spared`, and drops the deadline.
    pub async fn pause(&self, spared: impl Fn() -> Vec<Pid>) {
        self.deadline.send_replace(None);
        let running = || {
            let (mut all, spared) = (tree::all_and_services(), spared());
            all.retain(|pid| !spared.contains(pid));
            all
        };
        tree::stop(running, |moving| {
            self.stopped.send_modify(|stopped| stopped.get_or_insert_default().extend(moving));
            moving.iter().for_each(|pid| best_effort(kill_process(*pid, Signal::STOP)));
        })
        .await;
    }

    /// Lets them go on. Children come first, so that no shell sees its job stopped.
    pub fn resume(&self) {
        for pid in self.stopped.send_replace(None).unwrap_or_default().into_iter().rev() {
            best_effort(kill_process(pid, Signal::CONT));
        }
    }

    pub fn set_deadline(&self, after: Duration, pauses: bool) {
        let at = Instant::now() + after.min(MAX_DEADLINE);
        self.deadline.send_replace(Some(Deadline { at, pauses }));
    }

    /// Pauses at each deadline that says so, and returns at one that does not.
    pub async fn until_stop(&self, spared: impl Fn() -> Vec<Pid>) {
        let mut changes = self.deadline.subscribe();
        loop {
            let deadline = *changes.borrow_and_update();
            let at = deadline.map_or_else(Instant::now, |deadline| deadline.at);
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                () = sleep_until(at), if deadline.is_some() => match deadline {
                    Some(Deadline { pauses: true, .. }) => self.pause(&spared).await,
                    _ => return,
                },
            }
        }
    }

    /// Sleeps for `duration`, not counting the time for which the sandbox is paused.
    pub async fn sleep_unpaused(&self, mut duration: Duration) {
        let mut changes = self.stopped.subscribe();
        loop {
            best_effort(changes.wait_for(Option::is_none).await);
            let started = Instant::now();
            tokio::select! {
                () = sleep(duration) => return,
                _ = changes.changed() => duration = duration.saturating_sub(started.elapsed()),
            }
        }
    }
}
