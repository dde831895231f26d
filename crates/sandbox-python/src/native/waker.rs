//! Waking an event loop when calls end or log records come, with no need of the GIL.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use sandbox::internal::setup_error;

use super::errors::guarded;
use super::runtime::Runtime;

/// A descriptor that is readable once a call has ended or a log record waits, and the tickets of the calls.
#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Waker(pub Arc<WakerState>);

/// The part of a [`Waker`] that the runtime's threads hold.
pub struct WakerState {
    writer: Arc<UnixStream>,
    reader: UnixStream,
    tickets: Mutex<Vec<u64>>,
}

impl WakerState {
    pub fn wake(&self, ticket: u64) {
        self.tickets.lock().unwrap_or_else(PoisonError::into_inner).push(ticket);
        // A socket that is full will wake the loop all the same.
        let _ = (&*self.writer).write(&[0]);
    }
}

#[pymethods]
impl Waker {
    #[new]
    fn new() -> PyResult<Self> {
        let make = || {
            let (writer, reader) = UnixStream::pair()?;
            writer.set_nonblocking(true)?;
            reader.set_nonblocking(true)?;
            Ok(Self(Arc::new(WakerState {
                writer: writer.into(),
                reader,
                tickets: Mutex::default(),
            })))
        };
        guarded(|| {
            let waker = make().map_err(|error| setup_error("wait", error))?;
            Runtime::get()?.log.add_listener(&waker.0.writer);
            Ok(waker)
        })
    }

    fn fileno(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }

    /// The tickets of the calls that have ended since the last time.
    fn take(&self) -> Vec<u64> {
        // The bytes only wake the loop, and there may be none.
        let _ = (&self.0.reader).read(&mut [0; 4096]);
        std::mem::take(&mut self.0.tickets.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
