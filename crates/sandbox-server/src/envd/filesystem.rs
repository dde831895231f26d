//! The calls that describe, make, move and remove files.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use sandbox::{ErrorKind, FileInfo, FileKind, Files};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{Answer, Call, CallError};
use crate::app::{App, time};
use crate::refusal::{Refusal, Result, io_cause};

/// The most bytes in which a sandbox may describe a listing. That is about 100,000 files.
const MAX_LISTING: u64 = 16 << 20;
/// A listing that is larger than this is made again, once there is room for the largest.
const SMALL_LISTING: u64 = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Paths {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
}

/// The refusal for an operation on a file. Only a file that is missing is a 404, since clients take that for an answer.
pub fn refusal(error: sandbox::Error) -> Refusal {
    match (error.kind(), io_cause(&error)) {
        (ErrorKind::NotFound, None) => Refusal::invalid(error.message()),
        _ => Refusal::inside(error),
    }
}

/// Describes a path. `None` if nothing is there.
pub async fn look_up(files: &Files, path: &str) -> Result<Option<FileInfo>> {
    let is_absent = |cause: &io::Error| {
        matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
    };
    match Box::pin(files.stat(path)).await {
        Err(error) if io_cause(&error).is_some_and(is_absent) => Ok(None),
        found => found.map(Some).map_err(refusal),
    }
}

async fn describe(files: &Files, path: &str) -> Answer {
    let missing =
        || Refusal::new(StatusCode::NOT_FOUND, format!("{path}: No such file or directory"));
    Ok(Json(json!({ "entry": entry(&look_up(files, path).await?.ok_or_else(missing)?) })))
}

/// A file as E2B describes it. A link has the type of what it leads to.
pub fn entry(file: &FileInfo) -> Value {
    let (kind, letter) = match file.target_kind().unwrap_or(file.kind()) {
        FileKind::Folder => ("FILE_TYPE_DIRECTORY", 'd'),
        _ => ("FILE_TYPE_FILE", '-'),
    };
    let is_link = file.kind() == FileKind::Link;
    let bits = "rwxrwxrwx"
        .chars()
        .zip((0..9).rev())
        .map(|(bit, at)| if file.mode() >> at & 1 == 1 { bit } else { '-' });
    let modified = file.modified().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
    let mut entry = json!({
        "name": file.name(),
        "path": file.path(),
        "type": kind,
        "size": file.size().to_string(),
        "mode": file.mode() & 0o777,
        "permissions": String::from_iter([if is_link { 'L' } else { letter }].into_iter().chain(bits)),
        "owner": file.owner(),
        "group": file.group(),
        "modifiedTime": time(modified.try_into().unwrap_or(u64::MAX)),
    });
    if let Some(target) = file.link_target() {
        let target = Path::new(file.path()).with_file_name("").join(target);
        (entry["symlinkTarget"], entry["isSymlink"]) = (json!(target), json!(true));
    }
    entry
}

impl Call<Paths> {
    fn place(&self) -> (Files, String) {
        (self.served.files(self.user.as_deref()), self.served.path(&self.message.path))
    }
}

pub async fn stat(call: Call<Paths>) -> Answer {
    let (files, path) = call.place();
    describe(&files, &path).await
}

pub async fn make_dir(call: Call<Paths>) -> Answer {
    let (files, path) = call.place();
    if let Some(found) = look_up(&files, &path).await? {
        let is_dir = found.target_kind().unwrap_or(found.kind()) == FileKind::Folder;
        let (status, what) = if is_dir {
            (StatusCode::CONFLICT, "already exists")
        } else {
            (StatusCode::BAD_REQUEST, "is not a directory")
        };
        return Err(Refusal::new(status, format!("{} {what}", found.path())).into());
    }
    Box::pin(files.mkdir(&path)).await.map_err(refusal)?;
    describe(&files, &path).await
}

pub async fn rename(call: Call<Paths>) -> Answer {
    let ((files, from), to) = (call.place(), call.served.path(&call.message.destination));
    if call.message.path.is_empty() || call.message.destination.is_empty() {
        return Err(Refusal::invalid("a move needs both paths").into());
    }
    drop(describe(&files, &from).await?);
    if let Some(parent) =
        Path::new(&to).parent().and_then(|it| it.to_str()).filter(|it| !it.is_empty())
    {
        Box::pin(files.mkdir(parent)).await.map_err(refusal)?;
    }
    Box::pin(files.rename(&from, &to)).await.map_err(refusal)?;
    describe(&files, &to).await
}

pub async fn list(app: State<Arc<App>>, call: Call<Paths>) -> Result<Response, CallError> {
    let ((files, path), depth) = (call.place(), call.message.depth.max(1));
    let mut charge = app.limits.charge();
    let found = match Box::pin(files.walk(&path, depth, SMALL_LISTING)).await {
        Err(error) if error.kind() == ErrorKind::LimitExceeded => {
            charge.cover(MAX_LISTING as usize)?;
            Box::pin(files.walk(&path, depth, MAX_LISTING)).await
        }
        found => found,
    };
    // One entry at a time, since a tree of JSON values would take many times their size.
    let entries =
        Vec::from_iter(found.map_err(refusal)?.into_iter().map(|file| entry(&file).to_string()));
    let body = format!(r#"{{"entries":[{}]}}"#, entries.join(","));
    Ok(([("content-type", "application/json")], body).into_response())
}

pub async fn remove(call: Call<Paths>) -> Answer {
    let (files, path) = call.place();
    // It would mean the whole working directory.
    if call.message.path.is_empty() {
        return Err(Refusal::invalid("the path to remove is empty").into());
    }
    match Box::pin(files.remove_all(&path)).await.map_err(refusal) {
        Err(refusal) if refusal.status != StatusCode::NOT_FOUND => Err(refusal.into()),
        _ => Ok(Json(json!({}))),
    }
}
