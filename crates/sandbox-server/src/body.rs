//! Reading a request: its body within the limits on size and time, its JSON, its query and its headers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tokio::io::AsyncBufRead;
use tokio::time::timeout;
use tokio_util::io::StreamReader;

use crate::app::App;
use crate::limits::Charge;
use crate::refusal::{Refusal, Result};

/// The most bytes of a message that is read whole.
pub const MAX_MESSAGE: u64 = 8 << 20;
/// The same for a call to the API.
const MAX_API_MESSAGE: u64 = 1 << 20;
/// The most bytes of a body that streams.
pub const MAX_UPLOAD: u64 = 32 << 30;
/// How long an upload may send nothing, and how long a message may take in all.
const READ_TIMEOUT: Duration = Duration::from_secs(60);

pub type Chunks = BoxStream<'static, Result<Bytes>>;

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn too_slow() -> Refusal {
    Refusal::new(
        StatusCode::REQUEST_TIMEOUT,
        format!("the body did not arrive within {} s", READ_TIMEOUT.as_secs()),
    )
}

pub fn cut_short(error: impl std::fmt::Display) -> Refusal {
    Refusal::invalid(format_args!("the body was cut short: {error}"))
}

/// The pieces of a body of at most `max` bytes. One that says that it has more is refused before any is read.
pub fn chunks(body: Body, max: u64) -> Result<Chunks> {
    if hyper::body::Body::size_hint(&body).lower() > max {
        return Err(Refusal::too_large("the body", max));
    }
    let pieces =
        stream::try_unfold((body.into_data_stream(), max), move |(mut body, left)| async move {
            let Some(chunk) = timeout(READ_TIMEOUT, body.next()).await.map_err(|_| too_slow())?
            else {
                return Ok(None);
            };
            let chunk = chunk.map_err(cut_short)?;
            let left = left
                .checked_sub(chunk.len() as u64)
                .ok_or_else(|| Refusal::too_large("the body", max))?;
            Ok(Some((chunk, (body, left))))
        });
    Ok(pieces.fuse().boxed())
}

/// A reader whose errors hold their [`Refusal`].
pub fn reader(
    chunks: impl stream::Stream<Item = Result<Bytes>> + Unpin,
) -> impl AsyncBufRead + Unpin {
    StreamReader::new(chunks.map_err(io::Error::other))
}

/// Reads a whole body of at most `max` bytes.
pub async fn read(app: &App, body: Body, max: u64) -> Result<(Vec<u8>, Charge)> {
    let (mut chunks, mut bytes, mut charge) = (chunks(body, max)?, Vec::new(), app.limits.charge());
    let read = async {
        while let Some(chunk) = chunks.try_next().await? {
            charge.cover(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok::<_, Refusal>(())
    };
    timeout(READ_TIMEOUT, read).await.map_err(|_| too_slow())??;
    Ok((bytes, charge))
}

/// Reads JSON. No bytes at all are an empty object.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = if bytes.is_empty() { b"{}" } else { bytes };
    serde_json::from_slice(bytes).map_err(|error| {
        Refusal::invalid(format_args!("the body is not what this call takes: {error}"))
    })
}

/// The body of a call to the API.
pub struct Message<T>(pub T, #[expect(dead_code, reason = "it is only held")] pub Charge);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Message<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let (bytes, charge) = read(app, request.into_body(), MAX_API_MESSAGE).await?;
        Ok(Self(parse(&bytes)?, charge))
    }
}

/// As axum's extractors of these names, with errors in E2B's shape.
pub struct Query<T>(pub T);
pub struct Path<T>(pub T);

impl<T: DeserializeOwned> Query<T> {
    pub fn of(uri: &axum::http::Uri) -> Result<T> {
        axum::extract::Query::try_from_uri(uri).map(|query| query.0).map_err(Refusal::invalid)
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Self::of(&parts.uri).map(Self)
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(Refusal::invalid)
    }
}
