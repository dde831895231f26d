//! Failures on the host as the domain's errors.

use std::path::Path;

use sandbox_domain::{Error, ErrorKind};
use sandbox_fs::GaveUp;

/// The error for a path of the runtime's own that cannot be used.
pub fn failed(path: &Path, error: std::io::Error) -> Error {
    let message = format!("cannot use {}: {error}", path.display());
    if error.get_ref().is_some_and(|cause| cause.is::<GaveUp>()) {
        return Error::new(ErrorKind::Busy, message, GaveUp::HINT).caused_by(error);
    }
    Error::new(ErrorKind::EngineUnavailable, message, "check that `state_dir` is yours")
        .caused_by(error)
}

pub fn gone(root: &Path) -> Error {
    failed(root, std::io::Error::other("the sandbox is gone"))
}
