//! The Connect protocol with its JSON codec: calls with one answer, and streams.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::stream::{self, BoxStream, StreamExt};
use sandbox::internal::serve::Served;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::app::App;
use crate::body::{self, MAX_MESSAGE, header};
use crate::frames::{self, Decoder, FrameError};
use crate::limits::Charge;
use crate::refusal::{Refusal, Result};

const STREAM_TYPE: &str = "application/connect+json";
/// How often a quiet stream says that it lives, so that no proxy cuts it. Clients ask for at most 50 s.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);

/// A call with one message, which is bare or in a frame.
pub struct Call<T> {
    pub message: T,
    pub served: Arc<Served>,
    /// The user that it names, as the name in Basic credentials.
    pub user: Option<String>,
    pub timeout: Option<Duration>,
    _charge: Charge,
}

/// A refusal of a call that has one answer.
pub struct CallError(Refusal);

pub type Answer = Result<Json<Value>, CallError>;

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl From<sandbox::Error> for CallError {
    fn from(error: sandbox::Error) -> Self {
        Self(Refusal::inside(error))
    }
}

impl From<FrameError> for Refusal {
    fn from(error: FrameError) -> Self {
        match error {
            FrameError::Flags(1) => Self::not_served("a compressed message"),
            FrameError::Flags(flags) => {
                Self::invalid(format_args!("a frame has the flags {flags}"))
            }
            FrameError::TooLarge => Self::too_large("a message", MAX_MESSAGE),
            FrameError::CutShort => Self::invalid("the last frame is cut short"),
        }
    }
}

fn error_body(Refusal { status, message }: &Refusal) -> Value {
    let code = match status.as_u16() {
        400 => "invalid_argument",
        401 => "unauthenticated",
        403 => "permission_denied",
        404 => "not_found",
        408 | 504 => "deadline_exceeded",
        409 => "already_exists",
        413 | 429 | 507 => "resource_exhausted",
        501 => "unimplemented",
        502 | 503 => "unavailable",
        _ => "internal",
    };
    json!({ "code": code, "message": message })
}

impl IntoResponse for CallError {
    fn into_response(self) -> Response {
        (self.0.status, Json(error_body(&self.0))).into_response()
    }
}

/// Whether the request's messages are in frames. Any codec but JSON is refused.
pub fn is_framed(headers: &HeaderMap) -> Result<bool> {
    match header(headers, "content-type").and_then(|it| it.split(';').next()).map(str::trim) {
        Some(STREAM_TYPE) => Ok(true),
        None | Some("application/json") => Ok(false),
        Some(other) => Err(Refusal::not_served(format_args!("the content type {other}"))),
    }
}

pub fn user(headers: &HeaderMap) -> Result<Option<String>> {
    let Some(credentials) =
        header(headers, "authorization").and_then(|it| it.strip_prefix("Basic "))
    else {
        return Ok(None);
    };
    let decoded =
        BASE64_STANDARD.decode(credentials).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let decoded = decoded
        .ok_or_else(|| Refusal::invalid("the user's name is not Basic credentials in UTF-8"))?;
    Ok(Some(decoded.strip_suffix(':').unwrap_or(&decoded).to_owned())
        .filter(|user| !user.is_empty()))
}

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Call<T> {
    type Rejection = CallError;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, CallError> {
        let (parts, body) = request.into_parts();
        let served = parts.extensions.get::<Arc<Served>>().cloned();
        let served = served.ok_or_else(|| Refusal::invalid("the request names no sandbox"))?;
        let timeout =
            header(&parts.headers, "connect-timeout-ms").map(str::parse::<u64>).transpose();
        let timeout =
            timeout.map_err(|_| Refusal::invalid("Connect-Timeout-Ms is not a whole number"))?;
        // The protocol allows ten digits.
        let timeout = timeout
            .filter(|millis| *millis > 0)
            .map(|millis| Duration::from_millis(millis.min(9_999_999_999)));
        let is_framed = is_framed(&parts.headers)?;
        let (bytes, charge) = body::read(app, body, MAX_MESSAGE).await?;
        let message =
            if is_framed { body::parse(&only_message(&bytes)?) } else { body::parse(&bytes) }?;
        Ok(Self { message, served, user: user(&parts.headers)?, timeout, _charge: charge })
    }
}

fn only_message(bytes: &[u8]) -> Result<bytes::Bytes> {
    let mut decoder = Decoder::new(MAX_MESSAGE as usize);
    decoder.push(bytes);
    let message = decoder.message()?.ok_or(FrameError::CutShort)?;
    decoder.finish().map(|()| message).map_err(|_| Refusal::invalid("this call takes one message"))
}

pub type Messages = BoxStream<'static, Result<Value>>;

pub fn timed_out() -> Refusal {
    Refusal::new(StatusCode::GATEWAY_TIMEOUT, "the call's timeout is over")
}

/// Answers with a stream, which ends at its first error or after `timeout`. A refusal of the whole call is its only frame.
pub fn stream(messages: Result<Messages>, keepalive: Value, timeout: Option<Duration>) -> Response {
    let messages = messages.unwrap_or_else(|refusal| stream::iter([Err(refusal)]).boxed());
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    let frames = stream::unfold(Some((messages, keepalive)), move |state| async move {
        let (mut messages, keepalive) = state?;
        let next = tokio::select! {
            biased;
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Some(Err(timed_out())),
            next = messages.next() => next,
            () = sleep(KEEPALIVE_INTERVAL) => Some(Ok(keepalive.clone())),
        };
        let (message, state) = match next {
            Some(Ok(message)) => (message, Some((messages, keepalive))),
            Some(Err(refusal)) => (json!({ "error": error_body(&refusal) }), None),
            None => (json!({}), None),
        };
        let frame =
            frames::encode(&serde_json::to_vec(&message).unwrap_or_default(), state.is_none());
        Some((Ok::<_, Infallible>(frame), state))
    });
    ([(CONTENT_TYPE, STREAM_TYPE)], Body::from_stream(frames)).into_response()
}
