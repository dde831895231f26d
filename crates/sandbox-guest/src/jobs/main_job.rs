//! What the guest knows of the job that is the image's own program.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustix::process::Pid;
use tokio::time::Instant;

use super::table::JobEntry;
use crate::process::tree;

#[derive(Default)]
pub struct MainJob {
    /// When this boot first started it.
    pub started: Cell<Option<Instant>>,
    /// Its latest run.
    pub entry: RefCell<Option<Rc<JobEntry>>>,
    /// Whether it has ended, and will not be started again.
    pub is_over: Cell<bool>,
    pub has_settled: Cell<bool>,
    pub is_healthy: Cell<bool>,
}

impl MainJob {
    /// Its first process, while that lives.
    pub fn first_process(&self) -> Option<Pid> {
        let entry = self.entry.borrow();
        let child = entry.as_ref()?.shell.get()?;
        (!child.has_ended()).then_some(child.pid)
    }

    /// Its live processes. While the first lives, they are all below that, where no other command can put one.
    pub fn processes(&self) -> Vec<Pid> {
        if let Some(first) = self.first_process() {
            return tree::from(first);
        }
        let entry = self.entry.borrow();
        entry
            .as_ref()
            .and_then(|entry| entry.shell.get())
            .map(|it| it.descendants())
            .unwrap_or_default()
    }
}
