//! A guest's failures and the host's own, as errors.

use std::io;

use sandbox_domain::state::record::CreationMetadata;
use sandbox_domain::{Error, ErrorKind};
use sandbox_protocol::{Failure, FailureKind, LinkError};

/// Turns a failure that a guest reported into an error with a remedy.
pub fn guest_error(failure: Failure) -> Error {
    let (kind, hint) = match failure.kind {
        FailureKind::InvalidInput => (ErrorKind::InvalidInput, "check the path or argument"),
        FailureKind::NotFound => (ErrorKind::NotFound, "check the name"),
        FailureKind::PermissionDenied => {
            (ErrorKind::PermissionDenied, "use another user, or a path that is not read-only")
        }
        FailureKind::IsADirectory => {
            (ErrorKind::IsADirectory, "name a file, or use an operation for directories")
        }
        FailureKind::NoSpace if failure.in_memory => {
            let hint = "delete files there; directories in memory grow with the `memory` setting";
            return with_cause(&failure, ErrorKind::LimitExceeded, hint).with_hint(hint);
        }
        FailureKind::NoSpace => (ErrorKind::LimitExceeded, "free some space there, and try again"),
        FailureKind::Incomplete => {
            (ErrorKind::Io, "some files may have been copied; check that path, and copy again")
        }
        FailureKind::Conflict => (ErrorKind::Conflict, "read it again, and repeat the change"),
        FailureKind::NotStarted => (
            ErrorKind::StartFailed,
            "nothing of it ran, so it is safe to try again; if it persists, use another session",
        ),
        FailureKind::PidLimit | FailureKind::LimitExceeded => {
            (ErrorKind::LimitExceeded, "end some processes, or raise the limit")
        }
        FailureKind::Unsupported => (
            ErrorKind::Unsupported,
            "{status} shows how the sandbox was made; {remove} lets it be made anew",
        ),
        FailureKind::CutShort | FailureKind::Other => {
            (ErrorKind::EngineUnavailable, "try again; if it persists, {stop} restarts the sandbox")
        }
    };
    with_cause(&failure, kind, hint)
}

fn with_cause(failure: &Failure, kind: ErrorKind, hint: &str) -> Error {
    let error = Error::new(kind, &failure.message, hint);
    match failure.errno {
        Some(errno) => error.caused_by(std::io::Error::from_raw_os_error(errno)),
        None => error,
    }
}

pub fn host_error(subject: impl std::fmt::Display, error: io::Error) -> Error {
    on_the_host(Failure::io(subject, error))
}

/// As for a guest's failure, but with a remedy for a path on the host.
pub fn on_the_host(failure: Failure) -> Error {
    let error = guest_error(failure);
    if error.machine_fault().is_some() {
        return error;
    }
    error.with_hint("check the path on the host, and its permissions")
}

/// The error for a link that failed when nothing was being changed.
pub fn lost(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::EngineUnavailable, format!("the sandbox was lost: {cause}"), "try again")
}

pub fn pid_limit(metadata: &CreationMetadata) -> Error {
    let pids = metadata.effective().pids;
    let message = format!("the sandbox's processes fill its pid limit (pids = {pids})");
    let hint = "{stop} ends them; to allow more, raise `pids` and use {recreate}";
    Error::new(ErrorKind::LimitExceeded, message, hint)
}

/// The link's error for a reply of the wrong type.
pub fn unexpected_reply() -> LinkError {
    LinkError::Violation("an answer that does not fit the request".into())
}

/// The error for a job that has no outcome.
pub fn lost_job(id: &str) -> Error {
    let message = format!("the sandbox stopped while job {id} ran");
    Error::new(ErrorKind::OutcomeUnknown, message, "its log shows how far it came")
}
