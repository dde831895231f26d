//! A call of the library while it runs. A thread or an event loop may wait for it.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use sandbox::Error;
use sandbox::internal::with_present_variables;
use tokio_util::sync::CancellationToken;

use super::errors::{Failure, guarded};
use super::logging::sync_level;
use super::runtime::{ProcessLocal, Runtime};
use super::waker::{Waker, WakerState};

/// How long a call that makes or removes a sandbox goes on once it is cancelled.
const FINISH_TIMEOUT: Duration = Duration::from_secs(30);

/// A result that can become a Python object, on a thread that has the GIL.
pub trait Convertible: for<'py> IntoPyObject<'py> + Send + 'static {}
impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Convertible for T {}

/// A call's result, until a thread that has the GIL asks for it.
type Convert = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

/// What a cancellation does to a call.
#[derive(Clone, Copy, PartialEq)]
pub enum OnCancel {
    /// Its future is dropped, which ends a command.
    Stop,
    /// It goes on for a while, so that nothing half made is left behind.
    Finish,
}

#[derive(Default)]
struct State {
    is_over: bool,
    result: Option<Result<Convert, Failure>>,
    /// What to wake at the end, and with which ticket.
    waker: Option<(Arc<WakerState>, u64)>,
}

/// What a call's task and its waiter share.
#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    over: Condvar,
    cancelled: CancellationToken,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end(&self, result: Option<Result<Convert, Failure>>) {
        let mut state = self.state();
        state.is_over = true;
        state.result = result;
        let waker = state.waker.take();
        drop(state);
        self.over.notify_all();
        if let Some((waker, ticket)) = waker {
            waker.wake(ticket);
        }
    }
}

#[pyclass(frozen, generic, module = "sandbox_rs._native")]
pub struct Call(ProcessLocal<Arc<Shared>>);

impl Call {
    /// Starts what `work` does with a handle.
    pub fn on<H: Clone, T: Convertible, F>(
        handle: &ProcessLocal<H>,
        work: impl FnOnce(H) -> F,
    ) -> PyResult<Self>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        Python::attach(sync_level)?;
        guarded(|| Ok(Self::start(handle.runtime, OnCancel::Stop, work(handle.get()?.clone()))))
    }

    /// Starts `work`. The caller must hold the GIL, under which alone the process's variables are read.
    pub fn start<T: Convertible>(
        runtime: &'static Runtime,
        on_cancel: OnCancel,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Self {
        Self::spawn(runtime, on_cancel, with_present_variables(Box::pin(work)))
    }

    /// As [`start`](Self::start), for work that reads no variable.
    pub fn spawn<T: Convertible>(
        runtime: &'static Runtime,
        on_cancel: OnCancel,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Self {
        let shared = Arc::new(Shared::default());
        let call = Self(ProcessLocal::new(runtime, shared.clone()));
        let cleanups = usize::from(on_cancel == OnCancel::Finish);
        runtime.cleanups.fetch_add(cleanups, SeqCst);
        runtime.tokio.spawn(async move {
            let given_up = async {
                shared.cancelled.cancelled().await;
                if on_cancel == OnCancel::Finish {
                    tokio::time::sleep(FINISH_TIMEOUT).await;
                }
            };
            let result = tokio::select! {
                biased;
                () = given_up => None,
                result = AssertUnwindSafe(work).catch_unwind() => Some(result),
            };
            let result = result.filter(|_| !shared.cancelled.is_cancelled()).map(|result| {
                let value = result.map_err(Failure::of_panic)??;
                Ok(Box::new(|python: Python<'_>| value.into_py_any(python)) as Convert)
            });
            shared.end(result);
            runtime.cleanups.fetch_sub(cleanups, SeqCst);
        });
        call
    }

    fn shared(&self) -> Result<&Shared, Failure> {
        Ok(self.0.get()?)
    }
}

#[pymethods]
impl Call {
    /// Waits a little, with the GIL released. True once it is over.
    fn wait(&self, python: Python<'_>, millis: u64) -> PyResult<bool> {
        let shared = self.shared()?;
        if tokio::runtime::Handle::try_current().is_ok() {
            let message = "a `progress` or `respond` function cannot use a sandbox";
            return Err(Failure::from(Error::invalid(message, "hand that work to a thread")).into());
        }
        Ok(python.detach(|| {
            let timeout = Duration::from_millis(millis);
            let waited =
                shared.over.wait_timeout_while(shared.state(), timeout, |state| !state.is_over);
            waited.unwrap_or_else(PoisonError::into_inner).0.is_over
        }))
    }

    /// Has `waker` give out `ticket` once it is over.
    fn wake_when_over(&self, waker: &Waker, ticket: u64) -> PyResult<()> {
        let mut state = self.shared()?.state();
        if state.is_over {
            waker.0.wake(ticket);
        } else {
            state.waker = Some((waker.0.clone(), ticket));
        }
        Ok(())
    }

    /// Gives up on it, and on any result that it has.
    fn cancel(&self) -> PyResult<()> {
        let shared = self.shared()?;
        shared.cancelled.cancel();
        let unwanted = shared.state().result.take();
        drop(unwanted);
        Ok(())
    }

    /// Takes the result of a call that is over.
    fn result(&self, python: Python<'_>) -> PyResult<Py<PyAny>> {
        let result = self.shared()?.state().result.take();
        result.ok_or_else(|| Failure::Bug("the call has no result".into()))??(python)
    }
}

/// How many calls still make or remove a sandbox. The interpreter should wait for them before it exits.
#[pyfunction]
pub fn unfinished_cleanups() -> usize {
    Runtime::existing().map_or(0, |runtime| runtime.cleanups.load(SeqCst))
}
