//! Names the cases that are slow. If one hangs, it lists what still runs, and ends the suite.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

/// Longer than any wait within a case, so that those fail first and name what they waited for.
const CASE_TIMEOUT: Duration = Duration::from_secs(600);
const SLOW: Duration = Duration::from_secs(20);

/// Watches a case until the result is dropped.
pub fn watch(case: String) -> Sender<()> {
    let (running, ended) = mpsc::channel();
    let started = Instant::now();
    std::thread::spawn(move || {
        if ended.recv_timeout(CASE_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
            let listing = ["-e", "--forest", "-o", "pid,stat,etime,wchan:20,args", "--cols", "200"];
            // The listing is only an aid, and `ps` may be missing.
            let _ = Command::new("ps").args(listing).status();
            eprintln!("FAILED: {case} hangs; it has run for {} s", CASE_TIMEOUT.as_secs());
            std::process::exit(1);
        }
        if started.elapsed() > SLOW {
            eprintln!("slow: {case} took {} s", started.elapsed().as_secs());
        }
    });
    running
}
