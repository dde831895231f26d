//! The module. `_native.pyi` describes it for type checkers.

mod call;
mod command;
mod errors;
mod fake;
mod files;
mod forward;
mod keywords;
mod log_queue;
mod logging;
mod manager;
mod pipe;
mod process;
mod runtime;
mod sandbox;
mod settings;
mod waker;

use std::ffi::OsString;
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;

use pyo3::panic::PanicException;
use pyo3::prelude::*;

/// Runs the `sandbox` command, of which `program` is the script.
#[pyfunction]
fn main(python: Python<'_>, program: PathBuf, words: Vec<OsString>) -> PyResult<u8> {
    errors::guarded(|| Ok(python.detach(|| sandbox_cli::main_of(Some(program), &words))))
}

/// A descriptor that this process's runtime waits on, if it has a runtime.
#[pyfunction]
fn marker() -> Option<RawFd> {
    runtime::Runtime::existing().map(|runtime| runtime.marker.as_raw_fd())
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // pyo3 would make this type at the first exception, under a lock that a fork could copy: see `keywords.rs`.
    module.py().get_type::<PanicException>();
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<waker::Waker>()?;
    module.add_class::<call::Call>()?;
    module.add_class::<fake::Fake>()?;
    module.add_class::<files::Files>()?;
    module.add_class::<manager::Manager>()?;
    module.add_class::<pipe::Pipe>()?;
    module.add_class::<process::Process>()?;
    module.add_class::<forward::Forward>()?;
    module.add_class::<sandbox::Sandbox>()?;
    module.add_class::<settings::Settings>()?;
    module.add_function(wrap_pyfunction!(call::unfinished_cleanups, module)?)?;
    module.add_function(wrap_pyfunction!(logging::set_logger, module)?)?;
    module.add_function(wrap_pyfunction!(logging::take_log_records, module)?)?;
    module.add_function(wrap_pyfunction!(marker, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
