//! The in-memory runtime, for a Python program's own tests.

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use super::errors::guarded;
use super::runtime::{ProcessLocal, Runtime};

/// The exit code of a command whose Python responder failed. `sandbox` exits with the same code when it fails itself.
const FAILED: u8 = 125;

#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Fake(pub ProcessLocal<sandbox::Fake>);

impl Fake {
    /// Runs `work` on the fake with the GIL released, since it may have to wait for the fake's lock.
    fn with<T: Send>(
        &self,
        work: impl FnOnce(&sandbox::Fake) -> T + Send,
        python: Python<'_>,
    ) -> PyResult<T> {
        guarded(|| {
            let fake = self.0.get()?;
            Ok(python.detach(|| work(fake)))
        })
    }
}

/// The responder's exit code and stdout for `script`. `None` if it raised, or the interpreter is exiting.
fn answer(responder: &Py<PyAny>, script: &str) -> Option<(u8, Vec<u8>)> {
    Python::try_attach(|python| {
        let responder = responder.bind(python);
        let answer = responder.call1((script,)).and_then(|answer| answer.extract());
        let (code, stdout): (u8, PyBackedBytes) =
            answer.map_err(|error| error.write_unraisable(python, Some(responder))).ok()?;
        Some((code, stdout.to_vec()))
    })?
}

#[pymethods]
impl Fake {
    #[new]
    fn new() -> PyResult<Self> {
        guarded(|| Ok(Self(ProcessLocal::new(Runtime::get()?, sandbox::Fake::new()))))
    }

    fn respond(&self, python: Python<'_>, responder: Py<PyAny>) -> PyResult<()> {
        let respond =
            move |script: &str| answer(&responder, script).unwrap_or((FAILED, Vec::new()));
        self.with(|fake| fake.respond(respond), python)
    }

    fn commands(&self, python: Python<'_>) -> PyResult<Vec<String>> {
        self.with(sandbox::Fake::commands, python)
    }

    fn stop_all(&self, python: Python<'_>) -> PyResult<()> {
        self.with(sandbox::Fake::stop_all, python)
    }

    fn remove_all(&self, python: Python<'_>) -> PyResult<()> {
        self.with(sandbox::Fake::remove_all, python)
    }

    fn lose_next_command(&self, python: Python<'_>) -> PyResult<()> {
        self.with(sandbox::Fake::lose_next_command, python)
    }

    fn set_unavailable(&self, python: Python<'_>, unavailable: bool) -> PyResult<()> {
        self.with(|fake| fake.set_unavailable(unavailable), python)
    }
}
