//! Ends the suite when a case hangs, and says which case that is and what still runs.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Longer than any wait within a case, so that those fail first and name what they waited for.
const CASE_TIMEOUT: Duration = Duration::from_secs(600);

/// Watches a case until the result is dropped.
pub fn watch(case: String) -> Sender<()> {
    let (running, ended) = mpsc::channel();
    std::thread::spawn(move || {
        if ended.recv_timeout(CASE_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            let listing = ["-e", "--forest", "-o", "pid,stat,etime,wchan:20,args", "--cols", "200"];
            // The listing is only an aid, and `ps` may be missing.
            let _ = Command::new("ps").args(listing).status();
            eprintln!("FAILED: {case} hangs; it has run for {} s", CASE_TIMEOUT.as_secs());
            std::process::exit(1);
        }
    });
    running
}
