//! `/files`: the content of files, streamed in both directions.

use std::sync::Arc;

use async_compression::tokio::bufread::GzipDecoder;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use sandbox::internal::serve::Served;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use super::filesystem::refusal;
use super::multipart::Form;
use crate::body::{self, MAX_UPLOAD, Query, header};
use crate::refusal::{Refusal, Result};

const BUFFER: usize = 128 << 10;
const MAX_FILES: usize = 10_000;

#[derive(Deserialize)]
pub struct Place {
    path: Option<String>,
    username: Option<String>,
}

impl Place {
    fn user(&self) -> Option<&str> {
        self.username.as_deref().filter(|user| !user.is_empty())
    }
}

pub async fn download(
    Extension(served): Extension<Arc<Served>>,
    Query(place): Query<Place>,
) -> Result<Response> {
    let (files, path) =
        (served.files(place.user()), served.path(place.path.as_deref().unwrap_or_default()));
    let (reader, writer) = tokio::io::duplex(BUFFER);
    let reading =
        tokio::spawn(async move { Box::pin(files.read_to(&path, writer)).await.map_err(refusal) });
    // A failure in the middle breaks the connection, so that a part is not taken for the whole.
    let end = stream::once(reading).filter_map(async |read| match read {
        Ok(read) => read.err().map(Err),
        Err(error) => Some(Err(body::cut_short(error))),
    });
    let mut content = ReaderStream::with_capacity(reader, BUFFER)
        .map(|chunk| chunk.map_err(body::cut_short))
        .chain(end)
        .boxed();
    let first = content.next().await.transpose()?;
    let body = match first {
        Some(first) => Body::from_stream(stream::iter([Ok(first)]).chain(content)),
        None => Body::empty(),
    };
    Ok((
        [("content-type", "application/octet-stream"), ("x-content-type-options", "nosniff")],
        body,
    )
        .into_response())
}

pub async fn upload(
    Extension(served): Extension<Arc<Served>>,
    Query(place): Query<Place>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Vec<Value>>> {
    if headers.keys().any(|name| name.as_str().starts_with("x-metadata-")) {
        return Err(Refusal::not_served("a file's metadata"));
    }
    let (chunks, content_type) =
        (body::chunks(body, MAX_UPLOAD)?, header(&headers, "content-type").unwrap_or_default());
    let named = place.path.as_deref().filter(|path| !path.is_empty());
    let is_a_form = content_type.starts_with("multipart/");
    let written = match header(&headers, "content-encoding") {
        None | Some("identity") if is_a_form => {
            return write_form(&served, &place, named, Form::new(chunks, content_type)?)
                .await
                .map(Json);
        }
        None | Some("identity") => write(&served, &place, named, body::reader(chunks)).await?,
        Some("gzip") if !is_a_form => {
            let mut content = GzipDecoder::new(body::reader(chunks));
            content.multiple_members(true);
            write(&served, &place, named, content).await?
        }
        Some(other) => {
            return Err(Refusal::not_served(format_args!("this upload in the encoding {other}")));
        }
    };
    Ok(Json(vec![written]))
}

async fn write_form(
    served: &Served,
    place: &Place,
    named: Option<&str>,
    mut form: Form,
) -> Result<Vec<Value>> {
    let mut written = Vec::new();
    while let Some((name, content)) = form.next_file().await? {
        if named.is_some() && !written.is_empty() {
            return Err(Refusal::invalid(
                "a form with several files cannot have one `path`; the first was written",
            ));
        }
        if written.len() >= MAX_FILES {
            return Err(Refusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("a form can have {MAX_FILES} files, and those were written"),
            ));
        }
        if named.is_none() && may_be_escaped(&name) {
            let message = format!(
                "{name:.200} may stand for a name with a quote or a control character: write it by itself"
            );
            return Err(Refusal::invalid(message));
        }
        written.push(write(served, place, named.or(Some(&name)), body::reader(content)).await?);
    }
    Ok(written)
}

/// Whether a name in a form has what clients write for a quote or a control character. They leave a real `%` as it is.
fn may_be_escaped(name: &str) -> bool {
    (0..0x20).chain([b'"']).any(|byte| name.contains(&format!("%{byte:02X}")))
}

async fn write(
    served: &Served,
    place: &Place,
    path: Option<&str>,
    content: impl AsyncRead + Unpin,
) -> Result<Value> {
    let path = path
        .filter(|path| !path.is_empty())
        .ok_or_else(|| Refusal::invalid("the upload names no path"))?;
    let (files, mut path) = (served.files(place.user()), served.path(path));
    // The library gives only the text of a reader's error, and the body's refusal has a status of its own.
    let mut refused = None;
    let content = ReaderStream::with_capacity(content, BUFFER).inspect_err(|error| {
        refused = Some(
            error
                .get_ref()
                .and_then(|it| it.downcast_ref().cloned())
                .unwrap_or_else(|| body::cut_short(error)),
        );
    });
    let written = Box::pin(files.write_from(&path, StreamReader::new(content))).await;
    written.map_err(|error| refused.unwrap_or_else(|| refusal(error)))?;
    if !path.starts_with('/') {
        path = Box::pin(files.stat(&path)).await.map_err(refusal)?.path().into();
    }
    Ok(json!({ "name": path.rsplit('/').next(), "type": "file", "path": path }))
}
