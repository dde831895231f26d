//! A job's screen, and the output that is on its way to the terminal that is attached to it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::screen::Screen;

/// With this much output unsent, the job waits for its terminal.
const MAX_UNSENT: usize = 1 << 20;
/// A terminal that takes nothing for this long, as behind a dead connection, holds the job up no longer.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Display {
    screen: RefCell<Screen>,
    /// The number of the terminal that attached last.
    viewer: Cell<u64>,
    unsent: RefCell<Unsent>,
    taken: Notify,
}

enum Unsent {
    /// No terminal is attached.
    Detached,
    Output(Vec<u8>),
    /// The terminal has missed some output.
    Redraw,
}

/// An attached terminal. Dropping it detaches.
pub struct Viewer<'a> {
    display: &'a Display,
    number: u64,
}

impl Display {
    pub fn new(screen: Screen) -> Self {
        Self {
            screen: screen.into(),
            viewer: Cell::new(0),
            unsent: Unsent::Detached.into(),
            taken: Notify::new(),
        }
    }

    /// Takes the job's output. Gives the answers to its questions, if no terminal will see those.
    pub async fn write(&self, output: &[u8]) -> Option<String> {
        let is_full = matches!(&*self.unsent.borrow(), Unsent::Output(it) if it.len() > MAX_UNSENT);
        if is_full && timeout(STALL_TIMEOUT, self.taken.notified()).await.is_err() {
            self.unsent.replace(Unsent::Redraw);
        }
        let answers = self.screen.borrow_mut().write(output);
        let Unsent::Output(unsent) = &mut *self.unsent.borrow_mut() else { return Some(answers) };
        unsent.extend_from_slice(output);
        None
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.screen.borrow_mut().resize(rows, columns);
    }

    /// Attaches a terminal, in place of any other.
    pub fn attach(&self, needs_redraw: bool) -> Viewer<'_> {
        self.viewer.set(self.viewer.get() + 1);
        self.set_unsent(if needs_redraw { Unsent::Redraw } else { Unsent::Output(Vec::new()) });
        Viewer { display: self, number: self.viewer.get() }
    }

    fn set_unsent(&self, next: Unsent) -> Unsent {
        self.taken.notify_waiters();
        self.unsent.replace(next)
    }
}

impl Viewer<'_> {
    pub fn is_replaced(&self) -> bool {
        self.display.viewer.get() != self.number
    }

    /// The output that it has not had yet.
    pub fn take(&self) -> Vec<u8> {
        match self.display.set_unsent(Unsent::Output(Vec::new())) {
            Unsent::Output(output) => output,
            Unsent::Redraw | Unsent::Detached => self.display.screen.borrow_mut().redraw().into(),
        }
    }
}

impl Drop for Viewer<'_> {
    fn drop(&mut self) {
        if !self.is_replaced() {
            self.display.set_unsent(Unsent::Detached);
        }
    }
}
