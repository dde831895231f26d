//! The threads that calls run on, and what must happen to them and to handles after a `fork()`.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use sandbox::internal::setup_error;
use sandbox::{Error, Result};
use tokio::net::UnixDatagram;

use super::log_queue::LogQueue;

const MAX_THREADS: usize = 4;

/// The Tokio runtime of one process. It is never shut down, since the interpreter may end at any moment.
pub struct Runtime {
    pid: u32,
    pub tokio: tokio::runtime::Runtime,
    /// How many calls go on although nobody waits for them.
    pub cleanups: AtomicUsize,
    /// A socket that does nothing. The package finds the runtime's other descriptors by it.
    pub marker: UnixDatagram,
    pub log: LogQueue,
}

/// The latest runtime, which may be a parent's. It has no lock, since a fork could copy that while it is held.
static CURRENT: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());

impl Runtime {
    /// This process's, if it has one. A forked child has its parent's memory, but none of its threads.
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: it is null or comes from a leaked box, which is never written through or freed.
        let current = unsafe { CURRENT.load(Acquire).as_ref() };
        current.filter(|runtime| runtime.is_ours())
    }

    /// This process's, which is started on first use. The caller must hold the GIL.
    pub fn get() -> Result<&'static Self> {
        if let Some(runtime) = Self::existing() {
            return Ok(runtime);
        }
        let runtime = Self::start().map_err(|error| setup_error("start", error))?;
        let runtime: &'static Self = Box::leak(Box::new(runtime));
        CURRENT.store(std::ptr::from_ref(runtime).cast_mut(), Release);
        Ok(runtime)
    }

    fn start() -> std::io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let tokio = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.clamp(2, MAX_THREADS))
            .thread_name("sandbox")
            .enable_all()
            .build()?;
        let marker = {
            let _context = tokio.enter();
            UnixDatagram::unbound()?
        };
        Ok(Self {
            pid: std::process::id(),
            tokio,
            cleanups: AtomicUsize::new(0),
            marker,
            log: LogQueue::default(),
        })
    }

    fn is_ours(&self) -> bool {
        self.pid == std::process::id()
    }
}

/// A value that lives on one process's runtime. A forked child may neither use it nor drop it: it
/// shares its connections with the parent.
pub struct ProcessLocal<T> {
    pub runtime: &'static Runtime,
    value: Option<T>,
}

impl<T> ProcessLocal<T> {
    pub fn new(runtime: &'static Runtime, value: T) -> Self {
        Self { runtime, value: Some(value) }
    }

    pub fn get(&self) -> Result<&T> {
        self.value.as_ref().filter(|_| self.runtime.is_ours()).ok_or_else(|| {
            Error::invalid(
                "this handle was inherited through fork(), and belongs to the parent process",
                "open the sandbox again in this process",
            )
        })
    }
}

impl<T> Drop for ProcessLocal<T> {
    fn drop(&mut self) {
        if self.runtime.is_ours() {
            let _context = self.runtime.tokio.enter();
            self.value = None;
        } else {
            std::mem::forget(self.value.take());
        }
    }
}
