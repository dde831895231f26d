//! When the guest ends by itself: idle or running for too long, or without its owner.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use sandbox_protocol::{Boot, Link};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use crate::best_effort::best_effort;

/// How long a private sandbox waits for its owner to connect.
const OWNER_TIMEOUT: Duration = Duration::from_secs(30);
/// However short the idle time-out, whoever started the sandbox gets this long to reach it.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Lifetime {
    private: bool,
    idle_timeout: Option<Duration>,
    max_lifetime: Option<Duration>,
    /// When the longest lifetime is over, in milliseconds since 1970.
    pub ends_at: Option<u64>,
    owned: Cell<bool>,
    operations: Cell<usize>,
    active: Cell<Option<Instant>>,
    touched: Notify,
    stopped: watch::Sender<bool>,
}

/// Keeps the sandbox awake while it lives.
pub struct Busy<'a>(&'a Lifetime);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.operations.set(self.0.operations.get() - 1);
        self.0.touch();
    }
}

impl Lifetime {
    pub fn new(boot: &Boot) -> Self {
        let now = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64);
        Self {
            max_lifetime: boot.max_lifetime_ms.map(Duration::from_millis),
            ends_at: boot.max_lifetime_ms.map(|millis| now.saturating_add(millis)),
            private: boot.private,
            idle_timeout: boot.idle_timeout_ms.map(Duration::from_millis),
            owned: Cell::new(false),
            operations: Cell::new(0),
            active: Cell::new(None),
            touched: Notify::new(),
            stopped: watch::Sender::new(false),
        }
    }

    pub fn busy(&self) -> Busy<'_> {
        self.operations.set(self.operations.get() + 1);
        Busy(self)
    }

    /// Restarts the idle timer.
    pub fn touch(&self) {
        self.active.set(Some(Instant::now()));
        self.touched.notify_waiters();
    }

    pub fn stop(&self) {
        self.stopped.send_replace(true);
    }

    pub fn is_stopped(&self) -> bool {
        *self.stopped.borrow()
    }

    pub async fn stopped(&self) {
        best_effort(self.stopped.subscribe().wait_for(|stopped| *stopped).await);
    }

    /// Makes `link` the owner's stream of a private sandbox.
    pub fn end_with(self: &Rc<Self>, link: Link) {
        if self.private && !self.owned.replace(true) {
            let lifetime = self.clone();
            tokio::task::spawn_local(async move {
                link.ended().await;
                lifetime.stop();
            });
        }
    }

    /// Resolves when the guest should end.
    pub async fn expired(&self, has_processes: impl Fn() -> bool) {
        let unowned = async {
            sleep(OWNER_TIMEOUT).await;
            !self.owned.get()
        };
        tokio::select! {
            () = self.stopped() => {}
            true = unowned, if self.private => {}
            () = self.idle(has_processes) => {}
            () = sleep(self.max_lifetime.unwrap_or_default()), if self.max_lifetime.is_some() => {}
        }
    }

    async fn idle(&self, has_processes: impl Fn() -> bool) {
        let Some(timeout) = self.idle_timeout else { return std::future::pending().await };
        let first_contact = timeout.max(FIRST_CONTACT_TIMEOUT);
        best_effort(tokio::time::timeout(first_contact, self.touched.notified()).await);
        loop {
            let idle_for = self.active.get().map_or(timeout, |active| active.elapsed());
            let left = timeout.saturating_sub(idle_for);
            if !left.is_zero() {
                sleep(left).await;
            } else if self.operations.get() > 0 || has_processes() {
                // Every process is the guest's descendant, so the end of the last one is a touch.
                self.touched.notified().await;
            } else {
                return;
            }
        }
    }
}
