//! The one error type.

use serde::{Deserialize, Serialize};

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
    /// A folder is where a file was expected.
    IsADirectory,
    /// An input is too large, or the sandbox is out of pids or space.
    LimitExceeded,
    /// The command may have run, in part or in whole. It was not sent again.
    OutcomeUnknown,
}

/// What failed, on what, and what to do about it. A command's own failure is not an error.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    hint: String,
}

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, message: impl AsRef<str>, hint: impl AsRef<str>) -> Self {
        Self {
            kind,
            message: printable(message.as_ref(), true),
            hint: printable(hint.as_ref(), true),
        }
    }

    #[doc(hidden)]
    pub fn invalid(message: impl AsRef<str>, hint: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::InvalidInput, message, hint)
    }

    #[doc(hidden)]
    pub fn unsupported(message: impl AsRef<str>, hint: impl AsRef<str>) -> Self {
        Self::new(ErrorKind::Unsupported, message, hint)
    }

    /// Says where the error arose.
    #[doc(hidden)]
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{place}: {}", self.message), self.hint)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause, for a person.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The remedy, for a person.
    pub fn hint(&self) -> &str {
        &self.hint
    }
}

/// Escapes what a terminal would act on, and cuts text that no person would read.
pub fn printable(text: &str, keep_lines: bool) -> String {
    const MOST: usize = 4000;
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::new();
    for c in text.chars().take(MOST) {
        match (c.is_control() || reorders(c)) && !(keep_lines && c == '\n') {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown.extend(text.chars().nth(MOST).map(|_| '…'));
    shown
}
