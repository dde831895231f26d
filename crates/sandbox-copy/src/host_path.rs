//! Paths on the host, and the errors about them.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandbox_domain::working_copy::InnerPath;
use sandbox_domain::{Error, ErrorKind};

pub(crate) fn as_path(path: &InnerPath) -> &Path {
    std::ffi::OsStr::from_bytes(path.as_bytes()).as_ref()
}

/// The error for a failure at `path`, unless `error` holds one of ours already.
pub(crate) fn failed(path: &Path, error: io::Error) -> Error {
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
