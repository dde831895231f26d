//! Failures on the host as the domain's errors.

use std::path::Path;

use sandbox_domain::{Error, ErrorKind};
use sandbox_fs::GaveUp;

pub fn failed(path: &Path, error: std::io::Error) -> Error {
    let is_locked = error.get_ref().is_some_and(|cause| cause.is::<GaveUp>());
    Error::new(
        ErrorKind::EngineUnavailable,
        format!("cannot use {}: {error}", path.display()),
        if is_locked { GaveUp::HINT } else { "check that `state_dir` is yours" },
    )
    .caused_by(error)
}
