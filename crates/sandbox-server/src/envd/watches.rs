//! Watching a directory, as a stream or by asking now and then.

use axum::Json;
use axum::response::Response;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use sandbox::Files;
use sandbox::internal::serve::{FileChange, FileEvent};
use serde::Deserialize;
use serde_json::{Value, json};

use super::connect::{self, Answer, Call};
use super::filesystem::{entry, look_up, refusal};
use crate::refusal::{Refusal, Result};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NewWatch {
    path: String,
    recursive: bool,
    include_entry: bool,
}

/// The id is the sandbox's own, and after a colon the directory if events are to describe their files. So any server can serve it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Watcher {
    watcher_id: String,
}

impl Watcher {
    fn parts(&self) -> (&str, Option<&str>) {
        self.watcher_id
            .split_once(':')
            .map_or((&self.watcher_id, None), |(id, dir)| (id, Some(dir)))
    }
}

/// An event. With `dir`, it describes its file if that is still there.
async fn shown(files: &Files, dir: Option<&str>, event: FileEvent) -> Result<Value> {
    let (kind, is_there) = match event.change {
        FileChange::Created => ("EVENT_TYPE_CREATE", true),
        FileChange::Written => ("EVENT_TYPE_WRITE", true),
        FileChange::Removed => ("EVENT_TYPE_REMOVE", false),
        FileChange::Renamed => ("EVENT_TYPE_RENAME", false),
        _ => ("EVENT_TYPE_CHMOD", true),
    };
    let mut shown = json!({ "name": event.name, "type": kind });
    if let Some(dir) = dir.filter(|_| is_there)
        && let Some(file) = look_up(files, &format!("{dir}/{}", event.name)).await?
    {
        shown["entry"] = entry(&file);
    }
    Ok(shown)
}

pub async fn stream(call: Call<NewWatch>) -> Response {
    let (files, path) =
        (call.served.files(call.user.as_deref()), call.served.path(&call.message.path));
    let watch = Box::pin(files.watch(&path, call.message.recursive)).await.map_err(refusal);
    let dir = call.message.include_entry.then_some(path);
    let messages = watch.map(|watch| {
        let batches = stream::try_unfold(watch, |mut watch| async {
            let events = Box::pin(watch.next()).await.map_err(Refusal::inside)?;
            Ok::<_, Refusal>(Some((stream::iter(events).map(Ok), watch)))
        });
        let events = batches.try_flatten().and_then(move |event| {
            let (files, dir) = (files.clone(), dir.clone());
            async move { Ok(json!({ "filesystem": shown(&files, dir.as_deref(), event).await? })) }
        });
        stream::iter([Ok(json!({ "start": {} }))]).chain(events).boxed()
    });
    connect::stream(messages, json!({ "keepalive": {} }), call.timeout)
}

pub async fn start(call: Call<NewWatch>) -> Answer {
    let (files, path) =
        (call.served.files(call.user.as_deref()), call.served.path(&call.message.path));
    let id = Box::pin(files.start_watch(&path, call.message.recursive)).await.map_err(refusal)?;
    Ok(Json(
        json!({ "watcherId": if call.message.include_entry { format!("{id}:{path}") } else { id } }),
    ))
}

pub async fn events(call: Call<Watcher>) -> Answer {
    let (files, (id, dir)) = (call.served.files(call.user.as_deref()), call.message.parts());
    let mut events = Vec::new();
    for event in Box::pin(files.take_events(id)).await? {
        events.push(shown(&files, dir, event).await?);
    }
    Ok(Json(json!({ "events": events })))
}

pub async fn stop(call: Call<Watcher>) -> Answer {
    Box::pin(call.served.files(None).stop_watch(call.message.parts().0)).await?;
    Ok(Json(json!({})))
}
