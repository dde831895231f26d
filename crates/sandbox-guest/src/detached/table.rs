//! The detached commands that run, and those whose end nobody has heard of yet.

use std::cell::RefCell;
use std::rc::Rc;

use sandbox_protocol::{DetachedCommand, Failure, FailureKind};
use tokio::sync::Mutex;

use super::output::Output;
use crate::process::children::Child;
use crate::process::stream::Stream;

const MAX_RUNNING: usize = 256;
const MAX_FINISHED: usize = 32;

pub struct Entry {
    pub child: Child,
    pub label: String,
    pub output: Output,
    /// Its stdin while that is open. The lock keeps each write whole.
    pub stdin: Mutex<Option<Stream>>,
    pub is_on_terminal: bool,
    /// It is closed at the command's end, which the entry may outlast.
    pub terminal: RefCell<Option<Stream>>,
}

#[derive(Default)]
pub struct DetachedCommands(RefCell<Vec<Rc<Entry>>>);

impl Entry {
    pub fn pid(&self) -> u32 {
        self.child.pid.as_raw_pid().unsigned_abs()
    }
}

impl DetachedCommands {
    /// Forgets the oldest that have finished, and refuses if too many run.
    pub fn make_room(&self) -> Result<(), Failure> {
        let mut entries = self.0.borrow_mut();
        let finished = entries.iter().filter(|entry| entry.output.is_finished()).count();
        if entries.len() - finished >= MAX_RUNNING {
            let message = format!("{MAX_RUNNING} commands run in this sandbox, which is the limit");
            return Err(Failure::new(FailureKind::LimitExceeded, message));
        }
        let finished_ones = entries.extract_if(.., |entry| entry.output.is_finished());
        finished_ones.take(finished.saturating_sub(MAX_FINISHED)).for_each(drop);
        Ok(())
    }

    pub fn add(&self, entry: Rc<Entry>) {
        let mut entries = self.0.borrow_mut();
        entries.retain(|old| old.pid() != entry.pid());
        entries.push(entry);
    }

    pub fn remove(&self, entry: &Rc<Entry>) {
        self.0.borrow_mut().retain(|other| !Rc::ptr_eq(other, entry));
    }

    pub fn get(&self, pid: u32) -> Option<Rc<Entry>> {
        self.0.borrow().iter().find(|entry| entry.pid() == pid).cloned()
    }

    pub fn running(&self) -> Vec<DetachedCommand> {
        let entries = self.0.borrow();
        let running = entries.iter().filter(|entry| !entry.child.has_ended());
        running.map(|it| DetachedCommand { pid: it.pid(), label: it.label.clone() }).collect()
    }
}
