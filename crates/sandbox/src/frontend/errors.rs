//! Failures of a front end itself.

use crate::{Error, ErrorKind};

/// The error for a runtime, a signal handler or a socket that the system refused. `what` follows "cannot".
pub fn setup_error(what: &str, cause: std::io::Error) -> Error {
    let hint = "check the limits on open files";
    Error::new(ErrorKind::Io, format!("cannot {what}: {cause}"), hint).caused_by(cause)
}
