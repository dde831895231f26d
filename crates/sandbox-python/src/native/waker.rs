//! Waking an event loop when calls end, with no need of the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use sandbox::Error;

use super::errors::guarded;

/// A descriptor that is readable once a call has ended, and the tickets of those that have.
#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Waker(pub Arc<WakerState>);

pub struct WakerState {
    ours: UnixStream,
    theirs: UnixStream,
    tickets: Mutex<Vec<u64>>,
}

impl WakerState {
    pub fn wake(&self, ticket: u64) {
        self.tickets.lock().unwrap_or_else(PoisonError::into_inner).push(ticket);
        // A socket that is full will wake the loop all the same.
        let _ = (&self.ours).write(&[0]);
    }
}

#[pymethods]
impl Waker {
    #[new]
    fn new() -> PyResult<Self> {
        let make = || {
            let (ours, theirs) = UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            theirs.set_nonblocking(true)?;
            Ok(Self(Arc::new(WakerState { ours, theirs, tickets: Mutex::default() })))
        };
        let failed = |error: std::io::Error| {
            Error::invalid(format!("cannot wait: {error}"), "check the limits on open files")
                .caused_by(error)
        };
        guarded(|| Ok(make().map_err(failed)?))
    }

    fn fileno(&self) -> RawFd {
        self.0.theirs.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        let _ = (&self.0.theirs).read(&mut [0; 4096]);
        std::mem::take(&mut self.0.tickets.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
