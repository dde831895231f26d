//! Failures of the host's disk and of a guest's replies, as errors.

use std::io;
use std::path::Path;

use sandbox_domain::{Error, ErrorKind};

/// The error for a failure at `path`, unless `error` holds one of ours already.
pub fn failed(path: &Path, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
        _ => ErrorKind::Io,
    };
    let hint = "check the path on the host, and its permissions";
    Error::carried_by(error, |error| {
        Error::new(kind, format!("{}: {error}", path.display()), hint).caused_by(error)
    })
}

pub fn in_temporary_dir(error: io::Error) -> Error {
    failed(&std::env::temp_dir(), error)
}

/// The error for a reply that cannot be read, unless it holds an error of ours already.
pub fn bad_reply(error: io::Error) -> Error {
    Error::carried_by(error, |error| {
        Error::new(
            ErrorKind::EngineUnavailable,
            format!("the guest's answer cannot be read: {error}"),
            "try again; if it persists, {stop} restarts the sandbox",
        )
        .caused_by(error)
    })
}
