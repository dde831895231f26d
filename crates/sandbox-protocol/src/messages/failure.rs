//! Why a request failed.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// The system's error number, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errno: Option<i32>,
    /// Whether the directory that has no space is one in memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_memory: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    InvalidInput,
    NotFound,
    PermissionDenied,
    IsADirectory,
    NoSpace,
    PidLimit,
    LimitExceeded,
    Unsupported,
    /// The other side of a copy went away.
    CutShort,
    /// The shell ended before it came to the command.
    NotStarted,
    /// The file has changed since it was read.
    Conflict,
    /// A tree could not be written to its end, and a part of it may be there.
    Incomplete,
    #[serde(other)]
    Other,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), errno: None, in_memory: false }
    }

    /// Types an I/O error, and names what it happened to.
    pub fn io(subject: impl std::fmt::Display, error: impl Into<std::io::Error>) -> Self {
        use std::io::ErrorKind as Io;
        let error = error.into();
        let kind = match error.kind() {
            Io::NotFound | Io::ConnectionRefused => FailureKind::NotFound,
            Io::PermissionDenied | Io::ReadOnlyFilesystem | Io::ResourceBusy => {
                FailureKind::PermissionDenied
            }
            Io::IsADirectory | Io::DirectoryNotEmpty => FailureKind::IsADirectory,
            Io::StorageFull | Io::QuotaExceeded | Io::FileTooLarge => FailureKind::NoSpace,
            Io::UnexpectedEof | Io::BrokenPipe => FailureKind::CutShort,
            Io::OutOfMemory => FailureKind::LimitExceeded,
            _ => FailureKind::InvalidInput,
        };
        Self { errno: error.raw_os_error(), ..Self::new(kind, format!("{subject}: {error}")) }
    }
}
