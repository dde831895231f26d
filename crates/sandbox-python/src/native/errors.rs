//! Errors and panics, as the package's own exceptions.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pyo3::prelude::*;
use sandbox::Error;
use sandbox::internal::{Action, HintTerm};
use serde::Serialize;

/// Why a call failed.
#[derive(Debug)]
pub enum Failure {
    Error(Error),
    /// A fault of ours, such as a panic.
    Bug(String),
}

impl Failure {
    pub fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or(payload.downcast_ref::<String>().map(String::as_str));
        Self::Bug(text.unwrap_or("a panic").into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let fields = match failure {
            Failure::Error(error) => serde_json::json!(worded(&error)),
            Failure::Bug(message) => serde_json::json!({
                "kind": "internal",
                "message": message,
                "hint": "this is a bug in sandbox; please report it",
            }),
        };
        Python::attach(|python| {
            let module = python.import("sandbox_rs._errors");
            module
                .and_then(|module| module.call_method1("from_json", (fields.to_string(),)))
                .map_or_else(|error| error, PyErr::from_value)
        })
    }
}

/// Runs `work`, and turns its error or its panic into an exception.
pub fn guarded<T>(work: impl FnOnce() -> Result<T, Failure>) -> PyResult<T> {
    Ok(catch_unwind(AssertUnwindSafe(work)).map_err(Failure::of_panic)??)
}

/// A result, in the form in which the CLI prints it.
pub fn json(value: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(value).map_err(|error| Failure::Bug(error.to_string()))
}

/// The same error, with its hint in Python's terms.
pub fn worded(error: &Error) -> Error {
    error.worded(for_python)
}

/// Words a hint's term as a keyword or a method.
pub fn for_python(term: HintTerm<'_>) -> String {
    let name = match term {
        HintTerm::Setting(key, Some("true")) => return format!("`{key}=True`"),
        HintTerm::Setting(key, Some("false")) => return format!("`{key}=False`"),
        HintTerm::Setting(key, Some(value)) => return format!("`{key}={value:?}`"),
        HintTerm::Setting(key, None) => return format!("`{key}=`"),
        HintTerm::Recreate => "recreate=True",
        HintTerm::Force => "force=True",
        HintTerm::Discard => "rollback(discard=True)",
        HintTerm::Action(Action::ListSnapshots) => "Manager.snapshots()",
        HintTerm::Action(Action::SetRules) => "Manager.set_rules()",
        HintTerm::Action(Action::Open) => "Sandbox.open()",
        HintTerm::Action(Action::Put) => "files.put()",
        HintTerm::Action(Action::Get) => "Files.get()",
        HintTerm::Action(Action::Diff) => "Sandbox.diff()",
        HintTerm::Action(Action::ApplyMarkers) => "Sandbox.apply(markers=True)",
        HintTerm::Action(Action::ApplyBranch) => "Sandbox.apply_to_branch()",
        HintTerm::Action(Action::ApplyTo) => "Sandbox.apply(to=…)",
        HintTerm::Action(Action::Sync) => "Sandbox.sync()",
        HintTerm::Action(Action::SyncMarkers) => "Sandbox.sync(markers=True)",
        HintTerm::Action(Action::ListJobs) => "jobs()",
        HintTerm::Action(Action::List) => "Manager.list()",
        HintTerm::Action(Action::Status) => "Manager.status()",
        HintTerm::Action(Action::Plan) => "Manager.plan()",
        HintTerm::Action(Action::Doctor) => "Manager.doctor()",
        HintTerm::Action(Action::Stop) => "Manager.stop()",
        HintTerm::Action(Action::Remove) => "Manager.remove()",
        HintTerm::Action(Action::Purge) => "Manager.purge()",
    };
    format!("`{name}`")
}
