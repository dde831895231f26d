//! The calls about templates, and about snapshots, which are templates too.

use axum::Json;
use axum::http::StatusCode;
use axum::response::Response;
use sandbox::internal::serve::{BASE, Build, Size, Status, Template};
use serde::Deserialize;
use serde_json::{Value, json};

use super::paging::{Page, lets_through};
use super::recipe::SentRecipe;
use super::sandboxes::{Caller, Shared};
use crate::app::{App, ENVD_VERSION, time};
use crate::body::{Message, Path, Query};
use crate::refusal::{Refusal, Result};

/// The most lines of a build's log in one answer.
const LOG_PAGE: usize = 500;

fn status_of(build: &Build) -> &'static str {
    match build.status {
        Status::Waiting => "waiting",
        Status::Building => "building",
        Status::Ready => "ready",
        Status::Failed { .. } => "error",
    }
}

fn tags_of<'a>(template: &'a Template, build: &'a Build) -> Vec<&'a str> {
    template
        .current_tags()
        .filter(|tag| tag.build == build.id)
        .map(|tag| tag.name.as_str())
        .collect()
}

fn shown_build(app: &App, template: &Template, build: &Build) -> Value {
    let (cpus, memory) = app.backend.limits(build.launch.size);
    let mut shown = json!({
        "buildID": build.id,
        "status": status_of(build),
        "tags": tags_of(template, build),
        "createdAt": time(build.created),
        "updatedAt": time(build.updated),
        "cpuCount": cpus,
        "memoryMB": memory,
        "diskSizeMB": 0,
        "envdVersion": ENVD_VERSION,
    });
    if build.is_finished() {
        shown["finishedAt"] = time(build.updated).into();
    }
    shown
}

/// A template, with the fields of the build that its name stands for, or else of its last one.
fn shown(app: &App, template: &Template) -> Value {
    let (none, default) = (Build::default(), template.ready(None));
    let build = default.or(template.builds.last()).unwrap_or(&none);
    let mut shown = shown_build(app, template, build);
    if default.is_some() {
        shown["defaultBuild"] = shown.clone();
    }
    let own = [
        ("templateID", json!(template.id)),
        ("names", json!([template.name])),
        ("aliases", json!([template.name])),
        ("public", json!(false)),
        ("isDefault", json!(false)),
        ("createdAt", json!(time(template.created))),
        ("createdBy", Value::Null),
        ("lastSpawnedAt", Value::Null),
        ("spawnCount", json!(0)),
        ("buildCount", json!(template.builds.len())),
        ("buildStatus", json!(status_of(build))),
    ];
    own.into_iter().for_each(|(name, value)| shown[name] = value);
    shown
}

fn shown_snapshot(template: &Template, build: &Build) -> Value {
    let tag = tags_of(template, build).first().copied().unwrap_or(&build.id);
    let name = format!("{}:{tag}", template.name);
    json!({ "snapshotID": name, "names": [name] })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildRequest {
    name: Option<String>,
    alias: Option<String>,
    tags: Option<Vec<String>>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory: Option<u32>,
}

pub async fn request_build(
    app: Shared,
    client: Caller,
    body: Message<BuildRequest>,
) -> Result<(StatusCode, Json<Value>)> {
    let BuildRequest { name, alias, tags, cpu_count, memory } = body.0;
    let name = name.or(alias).ok_or_else(|| Refusal::invalid("a template needs a name"))?;
    let size = Size { cpus: cpu_count, memory_mib: memory };
    let (template, build) =
        Box::pin(app.backend.request_build(&client.owner, &name, &tags.unwrap_or_default(), size))
            .await?;
    let mut shown = shown(&app, &template);
    (shown["buildID"], shown["tags"]) = (json!(build.id), json!(tags_of(&template, &build)));
    Ok((StatusCode::ACCEPTED, Json(shown)))
}

pub async fn start_build(
    app: Shared,
    client: Caller,
    Path((id, build)): Path<(String, String)>,
    body: Message<SentRecipe>,
) -> Result<StatusCode> {
    app.backend.start_build(&client.owner, &id, &build, body.0.read()?).await?;
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogStart {
    logs_offset: Option<usize>,
}

pub async fn build_status(
    app: Shared,
    client: Caller,
    Path((id, build)): Path<(String, String)>,
    Query(start): Query<LogStart>,
) -> Result<Json<Value>> {
    let template = app.backend.template(&client.owner, &id).await?;
    let build = template
        .build(&build)
        .ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, "that build does not exist"))?;
    let log = app.backend.build_log(build).await?;
    let lines = || log.iter().skip(start.logs_offset.unwrap_or(0)).take(LOG_PAGE);
    let entry = |(at, line): &(u64, String)| json!({ "timestamp": time(*at), "level": "info", "message": line });
    let mut shown = json!({
        "templateID": template.id,
        "buildID": build.id,
        "status": status_of(build),
        "logs": Vec::from_iter(lines().map(|(_, line)| line)),
        "logEntries": Vec::from_iter(lines().map(entry)),
    });
    if let Status::Failed { step, reason } = &build.status {
        shown["reason"] = json!({ "message": reason });
        if let Some(step) = step {
            shown["reason"]["step"] = step.to_string().into();
        }
    }
    Ok(Json(shown))
}

pub async fn list(app: Shared, client: Caller, Query(page): Query<Page>) -> Result<Response> {
    let templates =
        app.backend.templates(&client.owner).await?.into_iter().filter(|it| it.source.is_none());
    page.of(templates, |it| (it.created, &it.id), |it| shown(&app, it))
}

pub async fn info(app: Shared, client: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    Ok(Json(shown(&app, &app.backend.template(&client.owner, &id).await?)))
}

pub async fn by_name(app: Shared, client: Caller, Path(name): Path<String>) -> Result<Json<Value>> {
    let id = if name == BASE {
        name
    } else {
        app.backend.built_template(&client.owner, &name).await?.id
    };
    Ok(Json(json!({ "templateID": id, "public": false })))
}

pub async fn delete(app: Shared, client: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    Box::pin(app.backend.delete_template(&client.owner, &id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct BuildFilter {
    statuses: Option<String>,
    tags: Option<String>,
}

pub async fn list_builds(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    Query(filter): Query<BuildFilter>,
    Query(page): Query<Page>,
) -> Result<Response> {
    let template = app.backend.template(&client.owner, &id).await?;
    let is_wanted = |build: &&Build| {
        lets_through(filter.statuses.as_deref(), status_of(build))
            && (filter.tags.is_none()
                || tags_of(&template, build)
                    .iter()
                    .any(|tag| lets_through(filter.tags.as_deref(), tag)))
    };
    page.of(
        template.builds.iter().filter(is_wanted),
        |it| (it.created, &it.id),
        |it| shown_build(&app, &template, it),
    )
}

pub async fn tags(app: Shared, client: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    let template = app.backend.template(&client.owner, &id).await?;
    let tags = template.current_tags().map(
        |tag| json!({ "tag": tag.name, "buildID": tag.build, "createdAt": time(tag.created) }),
    );
    Ok(Json(tags.collect()))
}

#[derive(Deserialize)]
pub struct TagChange {
    #[serde(alias = "name")]
    target: String,
    tags: Vec<String>,
}

pub async fn assign_tags(
    app: Shared,
    client: Caller,
    body: Message<TagChange>,
) -> Result<(StatusCode, Json<Value>)> {
    let TagChange { target, tags } = body.0;
    let build = app.backend.assign_tags(&client.owner, &target, &tags).await?;
    Ok((StatusCode::CREATED, Json(json!({ "tags": tags, "buildID": build }))))
}

pub async fn remove_tags(
    app: Shared,
    client: Caller,
    body: Message<TagChange>,
) -> Result<StatusCode> {
    app.backend.remove_tags(&client.owner, &body.0.target, &body.0.tags).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct SnapshotRequest {
    name: Option<String>,
    memory: Option<bool>,
}

pub async fn snapshot(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    body: Message<SnapshotRequest>,
) -> Result<(StatusCode, Json<Value>)> {
    if body.0.memory == Some(true) {
        return Err(Refusal::not_served("a snapshot of a sandbox's memory"));
    }
    let (template, build) =
        Box::pin(app.backend.snapshot(&client.owner, &id, body.0.name.as_deref())).await?;
    Ok((StatusCode::CREATED, Json(shown_snapshot(&template, &build))))
}

#[derive(Deserialize)]
pub struct SnapshotFilter {
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
}

pub async fn list_snapshots(
    app: Shared,
    client: Caller,
    Query(filter): Query<SnapshotFilter>,
    Query(page): Query<Page>,
) -> Result<Response> {
    let mut templates = app.backend.templates(&client.owner).await?;
    templates.retain(|it| {
        it.source.is_some() && (filter.sandbox.is_none() || filter.sandbox == it.source)
    });
    let snapshots = templates.iter().flat_map(|template| {
        let is_named = |build: &Build| {
            let mut names =
                tags_of(template, build).into_iter().map(|tag| format!("{}:{tag}", template.name));
            names.any(|name| {
                filter.name.as_ref().is_none_or(|wanted| [&name, &template.name].contains(&wanted))
            })
        };
        template
            .builds
            .iter()
            .filter(move |build| build.status == Status::Ready && is_named(build))
            .map(move |build| (template, build))
    });
    page.of(
        snapshots,
        |(_, build)| (build.created, &build.id),
        |(template, build)| shown_snapshot(template, build),
    )
}
