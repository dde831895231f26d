//! Telling whether the root is still as a snapshot has it, so that a rollback need save no undo point.
//!
//! In any doubt it counts as changed, as it does after a stop.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, clock_gettime};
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

/// To delete or rename anything changes its directory.
async fn is_unchanged(since: Time) -> io::Result<bool> {
    // Some file systems keep whole seconds.
    let is_changed = |file: &Metadata| match file.ctime_nsec() as u32 {
        0 => file.ctime() >= since.0,
        nanos => (file.ctime(), nanos) >= since,
    };
    let mounts = Trees::new(Vec::new()).map_err(io::Error::other)?;
    if is_changed(&fs::metadata("/")?) {
        return Ok(false);
    }
    let mut dirs = vec![PathBuf::from("/")];
    while let Some(dir) = dirs.pop() {
        let entries = match fs::read_dir(&dir) {
            // A guest that is not root has the rights of every command.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => continue,
            entries => entries?,
        };
        for entry in entries {
            let path = entry?.path();
            if mounts.is_mount_point(&path) || path == Path::new("/.sandbox") {
                continue;
            }
            let metadata = fs::symlink_metadata(&path)?;
            if is_changed(&metadata) {
                return Ok(false);
            }
            if metadata.is_dir() {
                dirs.push(path);
            }
        }
        tokio::task::yield_now().await;
    }
    Ok(true)
}
