//! Holding every process still while a snapshot is taken, and holding new work back meanwhile.

use std::rc::Rc;
use std::time::Duration;

use sandbox_protocol::{Reply, Sender};
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep};

use crate::process::children::Processes;
use crate::process::tree;
use crate::server::lifetime::Lifetime;

/// How long a rollback waits for commands in flight. It cuts off those that take longer.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Freezer {
    /// Held for writing during a freeze.
    lock: RwLock<()>,
    /// Each operation in flight has a clone.
    in_flight: Rc<()>,
}

impl Freezer {
    pub fn is_frozen(&self) -> bool {
        self.lock.try_read().is_err()
    }

    pub async fn thawed(&self) {
        drop(self.lock.read().await);
    }

    /// Counts an operation as in flight until the result is dropped.
    pub fn admit(&self) -> Rc<()> {
        self.in_flight.clone()
    }

    /// Freezes every process until the host closes the channel, as it also does by dying.
    pub async fn serve(
        &self,
        processes: &Processes,
        lifetime: &Lifetime,
        drain: bool,
        sender: &Sender,
    ) {
        let _held = self.lock.write().await;
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while drain && Rc::strong_count(&self.in_flight) > 1 && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
        // An init needs its services running to stop, so a rollback leaves them be.
        let running = if drain { tree::all } else { tree::all_and_services };
        tree::stop(running, |moving| processes.freeze(moving)).await;
        if sender.message(&Reply::Done).await.is_ok() {
            sender.interrupted().await;
        }
        if !lifetime.is_stopped() {
            processes.thaw();
        }
    }
}
