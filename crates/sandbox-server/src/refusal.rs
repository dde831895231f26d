//! Errors, in the shape that E2B's clients read.

use std::io;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use sandbox::internal::for_shell;
use sandbox::{Error, ErrorKind};
use serde_json::json;

/// Why a request is not served.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("{:.500}", message.to_string()))
    }

    pub fn not_served(what: impl std::fmt::Display) -> Self {
        let message = format!("{:.200} is not served by this server", what.to_string());
        Self::new(StatusCode::NOT_IMPLEMENTED, message)
    }

    pub fn too_large(what: &str, limit: u64) -> Self {
        let message = format!("{what} is over the limit of {} MiB", limit >> 20);
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    /// For a failure inside a sandbox, whose remedy would speak of the library.
    pub fn inside(error: Error) -> Self {
        let message = error.message();
        match error.kind() {
            ErrorKind::OutcomeUnknown | ErrorKind::EngineUnavailable => {
                Self::new(StatusCode::BAD_GATEWAY, message)
            }
            _ => Self::new(status_of(&error), message),
        }
    }
}

pub fn io_cause(error: &Error) -> Option<&io::Error> {
    std::error::Error::source(error)?.downcast_ref()
}

fn status_of(error: &Error) -> StatusCode {
    match (error.kind(), io_cause(error).map(io::Error::kind)) {
        (_, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)) => {
            StatusCode::INSUFFICIENT_STORAGE
        }
        (_, Some(io::ErrorKind::FileTooLarge)) => StatusCode::PAYLOAD_TOO_LARGE,
        (ErrorKind::InvalidInput | ErrorKind::IsADirectory | ErrorKind::ImageUnavailable, _) => {
            StatusCode::BAD_REQUEST
        }
        (ErrorKind::NotFound, _) => StatusCode::NOT_FOUND,
        (ErrorKind::PermissionDenied, _) => StatusCode::FORBIDDEN,
        (ErrorKind::Unsupported, _) => StatusCode::NOT_IMPLEMENTED,
        (ErrorKind::LimitExceeded, _) => StatusCode::TOO_MANY_REQUESTS,
        (ErrorKind::Conflict | ErrorKind::AlreadyExists, _) => StatusCode::CONFLICT,
        // Clients repeat a request after a 502, 503 or 504, and this one may have had effects.
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let (status, error) = (status_of(&error), error.worded(for_shell));
        // The remedy for the server's own failure is for its operator.
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::warn!("{}; {}", error.message(), error.hint());
            return Self::new(status, error.message());
        }
        Self::new(status, format!("{}; {}", error.message(), error.hint()))
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, Json(json!({ "code": self.status.as_u16(), "message": self.message })))
            .into_response()
    }
}
