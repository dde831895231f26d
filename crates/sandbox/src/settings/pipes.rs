//! Reads settings and env files that are pipes, whose writers may be slow, without holding up other calls.

use std::cell::Cell;
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use sandbox_domain::{Error, ErrorKind, Result};

/// How long a read waits for those of the same pipe that came before it.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(60);

tokio::task_local! {
    /// Whether a pipe has been met. It exists only while waiting is not allowed.
    static HAS_MET_PIPE: Cell<bool>;
}

/// The pipes that are being read. Two readers at once would each get a part of the text.
static IN_USE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static FREED: Condvar = Condvar::new();

pub fn is_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
}

/// Runs `work` in place, which is quickest. If it comes to a pipe, it is run again on a thread that may wait.
pub async fn without_blocking<T: Send + 'static>(
    work: impl Fn() -> Result<T> + Send + 'static,
) -> Result<T> {
    let attempt = || {
        let result = work();
        (!HAS_MET_PIPE.with(Cell::get)).then_some(result)
    };
    if let Some(result) = HAS_MET_PIPE.sync_scope(Cell::new(false), attempt) {
        return result;
    }
    let waiting = tokio::task::spawn_blocking(crate::caller::on_any_thread(work));
    waiting.await.unwrap_or_else(|error| {
        Err(Error::new(ErrorKind::Io, format!("reading a pipe was cut off: {error}"), "try again"))
    })
}

/// Calls `read` once no other thread is reading `pipe`.
pub fn read_exclusively<T>(pipe: &Path, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    if HAS_MET_PIPE.try_with(|has_met| has_met.set(true)).is_ok() {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    let lock = || IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
    let (mut in_use, wait) = FREED
        .wait_timeout_while(lock(), QUEUE_TIMEOUT, |in_use| {
            in_use.iter().any(|other| other == pipe)
        })
        .unwrap_or_else(PoisonError::into_inner);
    if wait.timed_out() {
        let why = "it is a pipe, and other calls have been reading it for a minute";
        return Err(io::Error::new(io::ErrorKind::TimedOut, why));
    }
    in_use.push(pipe.into());
    drop(in_use);
    let result = read();
    lock().retain(|other| other != pipe);
    FREED.notify_all();
    result
}
