//! The programs that may hold an address from a lookup. When they have ended, the temporary listeners close,
//! so that `apt-get install nginx && nginx` finds port 80 free.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use rustix::process::{Pid, test_kill_process};
use tokio::time::{Instant, sleep};

use super::listeners::NameListeners;
use crate::process::tree;

/// How long listeners stay after a lookup that only a shell can have made.
const SHELL_TIMEOUT: Duration = Duration::from_secs(1);
/// With more processes, looking at each would slow every lookup, so only a timeout closes the listeners.
const MAX_PROCESSES: usize = 64;
const MANY_PROCESSES_TIMEOUT: Duration = Duration::from_secs(75);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Clients {
    /// The possible clients, each with its program's name.
    running: RefCell<HashMap<Pid, String>>,
    /// Until this time, there may be a client that is not listed.
    unlisted: Cell<Option<Instant>>,
    is_watched: Cell<bool>,
}

impl Clients {
    /// Whether a client may use one lookup for another port later, which only Java does.
    pub fn any_caches_addresses(&self) -> bool {
        self.running.borrow().values().any(|program| program == "java")
    }

    fn any(&self) -> bool {
        let mut running = self.running.borrow_mut();
        running.retain(|pid, _| test_kill_process(*pid) != Err(rustix::io::Errno::SRCH));
        !running.is_empty() || self.unlisted.get() > Some(Instant::now())
    }

    fn allow_for_unlisted(&self, time: Duration) {
        self.unlisted.set(self.unlisted.get().max(Some(Instant::now() + time)));
    }

    /// Records every running program as a client, since any may be the one that has just been given an address.
    pub fn note_lookup(&self) {
        let all = tree::all();
        if all.len() > MAX_PROCESSES {
            self.allow_for_unlisted(MANY_PROCESSES_TIMEOUT);
        } else {
            let program = |pid: Pid| {
                let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
                // Shells outlive the programs that they start, and seldom look anything up.
                (!tree::is_a_shell(name.trim())).then(|| (pid, name.trim().to_owned()))
            };
            let programs: Vec<_> = all.into_iter().filter_map(program).collect();
            if programs.is_empty() {
                self.allow_for_unlisted(SHELL_TIMEOUT);
            }
            self.running.borrow_mut().extend(programs);
        }
    }

    /// Closes the temporary listeners as their clients end, and returns when none is left. Only one call watches at a time.
    pub async fn watch(&self, listeners: &NameListeners) {
        if self.is_watched.replace(true) {
            return;
        }
        while listeners.close_temporary(self.any()) {
            sleep(POLL_INTERVAL).await;
        }
        self.running.borrow_mut().clear();
        self.is_watched.set(false);
    }
}
