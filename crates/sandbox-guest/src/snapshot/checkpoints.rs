//! Telling whether the root is still as a snapshot has it, so that a rollback need save no undo point.
//!
//! In any doubt it counts as changed, as it does after a stop.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;

use rustix::time::{ClockId, clock_gettime};
use sandbox_fs::{Step, Walk};
use sandbox_protocol::snapshots::Time;
use sandbox_protocol::{Failure, FailureKind, Reply};

use super::trees::Trees;

const MAX_KEPT: usize = 16;

/// Each snapshot's id, and when the root was as that has it.
#[derive(Default)]
pub struct Checkpoints(RefCell<VecDeque<(String, Time)>>);

impl Checkpoints {
    /// Records that the root is now as the snapshot `id` has it.
    pub fn record(&self, id: String) {
        // Files get their times from this clock, which lags behind the exact one.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        let mut kept = self.0.borrow_mut();
        kept.push_front((id, (now.tv_sec, now.tv_nsec as u32)));
        kept.truncate(MAX_KEPT);
    }

    /// Succeeds only if the root has not changed since the checkpoint `id`.
    pub async fn check(&self, id: &str) -> Result<Reply, Failure> {
        let since = self.0.borrow().iter().find(|(known, _)| known == id).map(|found| found.1);
        match since {
            Some(since) if is_unchanged(since).await.unwrap_or(false) => Ok(Reply::Done),
            _ => Err(Failure::new(FailureKind::Other, "the root may have changed")),
        }
    }
}

/// Whether no ctime in the root is as late as `since`. To delete or rename anything changes its directory.
async fn is_unchanged(since: Time) -> io::Result<bool> {
    let mounts = Trees::new(Vec::new()).map_err(io::Error::other)?;
    let mut walk = Walk::at("/".as_ref());
    while let Some(step) = walk.step()? {
        let Step::Entry(entry) = step else { continue };
        if mounts.is_outside_root(walk.path()) {
            continue;
        }
        let stat = walk.dir().stat(&entry.name)?.ok_or(io::ErrorKind::NotFound)?;
        let changed: Time = (stat.st_ctime, stat.st_ctime_nsec as u32);
        // Some file systems keep whole seconds.
        if changed >= since || changed == (since.0, 0) {
            return Ok(false);
        }
        if entry.is_dir() {
            match walk.enter(&entry) {
                // A guest that is not root has the rights of every command.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                entered => entered?,
            }
            tokio::task::yield_now().await;
        }
    }
    Ok(true)
}
