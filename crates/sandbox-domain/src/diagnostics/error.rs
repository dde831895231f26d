//! The one error type. Its constructors are for the workspace's crates, and are hidden from users.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hint::{self, Wording};
use super::machine_fault::MachineFault;
use super::text::printable;

/// The result of anything that a sandbox is asked to do.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or argument is wrong, or the handle is closed. The call changed nothing.
    InvalidInput,
    /// The engine or cluster, or the guest behind it, cannot be reached or understood.
    EngineUnavailable,
    /// The image is not there, and could not be pulled.
    ImageUnavailable,
    /// The sandbox could not be created or started.
    StartFailed,
    /// The task's sandbox exists with other settings than were asked for.
    Drift,
    /// The runtime cannot do what was asked, or stored data has a newer format.
    Unsupported,
    /// There is no such sandbox, job, user or path.
    NotFound,
    /// The user may not do that.
    PermissionDenied,
    /// A directory is where a file was expected.
    IsADirectory,
    /// An input is too large, or the sandbox or the host is out of pids, space, memory or descriptors.
    LimitExceeded,
    /// The command may have run, in part or in whole. It was not sent again.
    OutcomeUnknown,
    /// A disk or mount failed to read or write.
    Io,
    /// Changes clash, or going on would overwrite or delete work, so nothing was written.
    Conflict,
    /// Another call or process holds the task, its copy or its snapshots. The same call may work later.
    Busy,
    /// Stored data is damaged: a snapshot, a copy's baseline, an image, a sandbox's repository, or a task's labels or rules.
    Corrupt,
    /// A task, a snapshot or a branch has that name already. The call changed nothing.
    AlreadyExists,
}

/// What failed, on what, and what to do about it. A command's own failure is not an error.
///
/// Where the system or a library gave a cause, [`source`](std::error::Error::source) has it. Two
/// errors are equal if their kinds, messages and hints are.
#[derive(Debug, Clone, Serialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// The hint as the reader sees it.
    hint: String,
    #[serde(skip_serializing_if = "<[_]>::is_empty", serialize_with = "as_text")]
    paths: Box<[PathBuf]>,
    /// The hint with its terms still in braces.
    #[serde(skip)]
    remedy: Box<str>,
    #[serde(skip)]
    fault: Option<MachineFault>,
    #[serde(skip)]
    source: Option<Arc<Cause>>,
}

fn as_text<S: serde::Serializer>(paths: &[PathBuf], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

/// An error's source. It is only ever read, so no panic can leave it half changed.
type Cause = AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>;

impl Error {
    /// Makes an error. `hint` may name terms in braces, such as `{stop}`: see the module `hint`.
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl AsRef<str>, hint: impl AsRef<str>) -> Self {
        let remedy = printable(hint.as_ref(), true);
        Self {
            kind,
            message: printable(message.as_ref(), true),
            hint: hint::spell(&remedy, hint::for_library),
            remedy: remedy.into(),
            paths: Box::default(),
            fault: None,
            source: None,
        }
    }

    /// An `InvalidInput` error, which promises that the call changed nothing.
    #[doc(hidden)]
    pub fn invalid(message: impl AsRef<str>, hint: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::InvalidInput, message, hint)
    }

    #[doc(hidden)]
    pub fn unsupported(message: impl AsRef<str>, hint: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Unsupported, message, hint)
    }

    /// Unwraps the error of ours that `error` carries. If it has none, `otherwise` makes one.
    #[doc(hidden)]
    pub fn carried_by(
        error: std::io::Error,
        otherwise: impl FnOnce(std::io::Error) -> Self,
    ) -> Self {
        error.downcast().unwrap_or_else(otherwise)
    }

    /// Puts `place` before the message, to say where the error arose.
    #[doc(hidden)]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self { message: printable(&format!("{place}: {}", self.message), true), ..self }
    }

    /// The same error for a call that has changed something. A kind that promises otherwise becomes `Io`.
    #[doc(hidden)]
    pub fn after_a_change(mut self) -> Self {
        if matches!(self.kind, ErrorKind::InvalidInput | ErrorKind::AlreadyExists) {
            self.kind = ErrorKind::Io;
        }
        self
    }

    /// Keeps the cause. If that is a fault of the machine, the kind and the hint become the fault's.
    #[doc(hidden)]
    pub fn caused_by(self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let cause = cause.into();
        let blamed = self.with_fault(MachineFault::behind(&*cause));
        Self { source: Some(Arc::new(AssertUnwindSafe(cause))), ..blamed }
    }

    /// As `caused_by`, for a cause that another program gave as text.
    #[doc(hidden)]
    pub fn caused_by_text(self, reason: &str) -> Self {
        self.with_fault(MachineFault::named_in(reason)).caused_by(reason)
    }

    fn with_fault(self, fault: Option<MachineFault>) -> Self {
        let Some(fault) = fault else { return self };
        let kind =
            if fault == MachineFault::Device { ErrorKind::Io } else { ErrorKind::LimitExceeded };
        Self { kind, fault: Some(fault), ..self }.with_hint(fault.hint())
    }

    #[doc(hidden)]
    pub fn with_hint(self, hint: impl AsRef<str>) -> Self {
        let Self { hint, remedy, .. } = Self::new(self.kind, "", hint);
        Self { hint, remedy, ..self }
    }

    #[doc(hidden)]
    pub fn with_paths(self, paths: Vec<PathBuf>) -> Self {
        Self { paths: paths.into(), ..self }
    }

    /// The same error, with its hint in a front end's own terms.
    #[doc(hidden)]
    pub fn worded(&self, wording: Wording) -> Self {
        Self { hint: hint::spell(&self.remedy, wording), ..self.clone() }
    }

    /// The hint with its terms still in braces, to build another hint from.
    #[doc(hidden)]
    pub fn remedy(&self) -> &str {
        &self.remedy
    }

    #[doc(hidden)]
    pub fn machine_fault(&self) -> Option<MachineFault> {
        self.fault
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause, for a person.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// For a [`Conflict`](ErrorKind::Conflict), the files that it is about. A sandbox chose them, so escape them before you show them.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// The remedy, for a person.
    pub fn hint(&self) -> &str {
        &self.hint
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_ref().map(|source| &*source.0 as _)
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message, &self.hint) == (other.kind, &other.message, &other.hint)
    }
}

impl Eq for Error {}
