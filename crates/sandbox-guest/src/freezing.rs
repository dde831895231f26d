//! Holding every process still while a snapshot is taken.

use std::time::Duration;

use sandbox_protocol::{Reply, Sender};
use tokio::time::{Instant, sleep};

use crate::guest::Guest;
use crate::process_tree;

/// A process in an uninterruptible call stops only when that ends, and writes nothing more after it.
const PATIENCE: Duration = Duration::from_secs(2);

/// Until the host closes the channel, as it also does by dying.
pub async fn serve(guest: &Guest, sender: &Sender) {
    let _gate = guest.thaw.write().await;
    let deadline = Instant::now() + PATIENCE;
    loop {
        // Parents come first, so that no shell sees its job stop.
        let mut moving = process_tree::all();
        moving.retain(|pid| !process_tree::stands_still(*pid));
        guest.processes.freeze(&moving);
        if moving.is_empty() || Instant::now() > deadline {
            break;
        }
        sleep(Duration::from_millis(1)).await;
    }
    if sender.message(&Reply::Done).await.is_ok() {
        sender.interrupted().await;
    }
    if !guest.lifetime.is_stopped() {
        guest.processes.thaw();
    }
}
