//! Log records on their way from the runtime's threads to a thread of Python's.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use serde_json::Value;

/// How many records wait for Python. Later ones are only counted.
const MAX_RECORDS: usize = 10_000;

/// One process's records. Its lock is never held while the GIL is waited for.
#[derive(Default)]
pub struct LogQueue(Mutex<State>);

#[derive(Default)]
struct State {
    records: Vec<Value>,
    dropped: u64,
    /// The sockets that wake event loops.
    listeners: Vec<Weak<UnixStream>>,
}

impl LogQueue {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has a byte written to `socket`, which must not block, whenever the queue stops being empty.
    pub fn add_listener(&self, socket: &Arc<UnixStream>) {
        let mut state = self.state();
        state.listeners.retain(|listener| listener.strong_count() > 0);
        state.listeners.push(Arc::downgrade(socket));
    }

    pub fn push(&self, record: Value) {
        let mut state = self.state();
        if state.records.is_empty() {
            for socket in state.listeners.iter().filter_map(Weak::upgrade) {
                // A socket that is full will wake its loop all the same.
                let _ = (&*socket).write(&[0]);
            }
        }
        if state.records.len() < MAX_RECORDS {
            state.records.push(record);
        } else {
            state.dropped += 1;
        }
    }

    /// Takes the records, and the count of those that found no room.
    pub fn take(&self) -> (Vec<Value>, u64) {
        let mut state = self.state();
        (std::mem::take(&mut state.records), std::mem::take(&mut state.dropped))
    }
}
