//! Settings from Python's keywords.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use sandbox::Progress;
use sandbox::internal::{for_sample, with_default, with_gate_command, with_value, with_wording};
use serde_json::{Map, Value};

use super::call::{Call, OnCancel};
use super::errors::{Failure, for_python, guarded};
use super::fake::Fake;
use super::keywords::keywords;
use super::logging::sync_level;
use super::manager::Manager;
use super::runtime::{ProcessLocal, Runtime};
use super::sandbox::Sandbox;

keywords! {
    /// The keywords of `open`. The package has checked each type, and what is `None` was left out.
    struct Arguments {
        task: Option<String>,
        profile: Option<String>,
        config: Option<PathBuf>,
        recreate: bool,
        /// A JSON object of settings.
        given: String,
        /// Another, which every source of settings beats.
        defaults: String,
        /// Whether they are those of a harness's sample.
        sample: bool,
        progress: Option<Py<PyAny>>,
        gate_command: Option<(PathBuf, Vec<OsString>)>,
        fake: Option<Py<Fake>>,
    }
}

#[pyclass(frozen, module = "sandbox_rs._native")]
pub struct Settings(sandbox::Settings);

fn table(json: &str) -> Result<Map<String, Value>, Failure> {
    serde_json::from_str(json).map_err(|error| Failure::Bug(error.to_string()))
}

/// A progress callback that calls a Python function, unless the interpreter is exiting.
fn report_to(function: Py<PyAny>) -> impl Fn(Progress) + Send + Sync {
    move |Progress { activity, bytes, total, finished, .. }| {
        Python::try_attach(|python| {
            if let Err(error) = function.call1(python, (activity, bytes, total, finished)) {
                error.write_unraisable(python, Some(function.bind(python)));
            }
        });
    }
}

#[pymethods]
impl Settings {
    #[new]
    fn new(arguments: Arguments) -> PyResult<Self> {
        guarded(|| {
            // A test with a fake must not depend on the machine that it runs on.
            let mut settings = match &arguments.fake {
                Some(fake) => sandbox::Settings::new().fake(fake.get().0.get()?),
                None => sandbox::Settings::from_environment(),
            };
            if let Some(task) = arguments.task {
                settings = settings.task(task);
            }
            if let Some(profile) = arguments.profile {
                settings = settings.profile(profile);
            }
            if let Some(file) = arguments.config {
                settings = settings.config(file);
            }
            if let Some(function) = arguments.progress {
                settings = settings.on_progress(report_to(function));
            }
            if let Some((program, words)) = arguments.gate_command {
                settings = with_gate_command(settings, program, words);
            }
            if arguments.sample {
                settings = for_sample(settings);
            }
            for (key, value) in table(&arguments.given)? {
                settings = with_value(settings, &key, value);
            }
            for (key, value) in table(&arguments.defaults)? {
                settings = with_default(settings, &key, value);
            }
            Ok(Self(with_wording(settings.recreate(arguments.recreate), for_python)))
        })
    }

    fn open(&self) -> PyResult<Call> {
        let settings = self.0.clone();
        start_opening(async move { settings.open().await })
    }

    fn open_existing(&self) -> PyResult<Call> {
        let settings = self.0.clone();
        start_opening(async move { settings.open_existing().await })
    }

    fn open_for_changes(&self) -> PyResult<Call> {
        let settings = self.0.clone();
        start_opening(async move { settings.open_for_changes().await })
    }

    fn open_private(&self) -> PyResult<Call> {
        let settings = self.0.clone();
        start_opening(async move { settings.open_private().await })
    }

    fn open_private_from(&self, snapshot: String) -> PyResult<Call> {
        let settings = self.0.clone();
        start_opening(async move { settings.open_private_from(&snapshot).await })
    }

    fn manager(&self) -> PyResult<Manager> {
        guarded(|| Ok(Manager(ProcessLocal::new(Runtime::get()?, self.0.manager()?))))
    }
}

/// Starts a call that opens a sandbox.
fn start_opening(
    open: impl Future<Output = sandbox::Result<sandbox::Sandbox>> + Send + 'static,
) -> PyResult<Call> {
    Python::attach(sync_level)?;
    guarded(|| {
        let runtime = Runtime::get()?;
        let open = async move { Ok(Sandbox(ProcessLocal::new(runtime, open.await?))) };
        Ok(Call::start(runtime, OnCancel::Finish, open))
    })
}
