//! The calls about sandboxes.
//!
//! Metrics are one sample, of this moment. The disk is the host's, and the cache counts as 0.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use percent_encoding::percent_decode_str;
use sandbox::internal::serve::{Lease, PauseMode, Phase};
use serde::Deserialize;
use serde_json::{Value, json};

use super::new_sandbox::{Creation, Network, Others, pause_mode};
use super::paging::{Page, lets_through};
use crate::app::{App, ENVD_VERSION, time};
use crate::body::{Message, Path, Query, header};
use crate::keys::{Client, Purpose};
use crate::refusal::{Refusal, Result};

pub type Shared = State<Arc<App>>;
pub type Caller = Extension<Arc<Client>>;

fn state_of(app: &App, lease: &Lease) -> &'static str {
    if lease.phase(app.backend.now()) == Phase::Running { "running" } else { "paused" }
}

/// A sandbox as a listing has it, with no token.
fn listed(app: &App, lease: &Lease) -> Value {
    let (cpus, memory) = app.backend.limits(lease.launch.size);
    let (end, expires, mode) = match lease.phase(app.backend.now()) {
        Phase::Paused { since, mode } => (since, lease.kept_until(since), Some(mode)),
        _ => (lease.deadline, None, None),
    };
    let mut shown = json!({
        "sandboxID": lease.id,
        "templateID": lease.template_id,
        "alias": lease.template_name,
        "clientID": "sandbox",
        "envdVersion": ENVD_VERSION,
        "domain": app.domain,
        "state": state_of(app, lease),
        "startedAt": time(lease.started),
        "endAt": time(lease.limit.map_or(end, |limit| limit.min(end))),
        "expiresAt": expires.map(time),
        "pausedRetentionSeconds": lease.retention,
        "cpuCount": cpus,
        "memoryMB": memory,
        "diskSizeMB": 0,
        "metadata": lease.metadata,
        "allowInternetAccess": lease.egress.internet,
        "network": { "allowOut": lease.egress.allow, "denyOut": lease.egress.deny, "allowPublicTraffic": lease.is_public },
        "lifecycle": { "autoResume": lease.auto_resume, "onTimeout": if lease.auto_pause.is_some() { "pause" } else { "kill" } },
    });
    if let Some(mode) = mode {
        shown["pauseMode"] =
            if mode == PauseMode::FilesOnly { "filesystem" } else { "full" }.into();
    }
    shown
}

fn with_tokens(app: &App, client: &Client, lease: &Lease) -> Json<Value> {
    let mut shown = listed(app, lease);
    shown["envdAccessToken"] = client.token(Purpose::Access, &lease.id).into();
    shown["trafficAccessToken"] = client.token(Purpose::Traffic, &lease.id).into();
    Json(shown)
}

pub async fn create(
    app: Shared,
    client: Caller,
    headers: HeaderMap,
    body: Message<Creation>,
) -> Result<(StatusCode, Json<Value>)> {
    let new = body.0.read(header(&headers, "idempotency-key"))?;
    let lease = Box::pin(app.backend.create(&client.owner, new)).await?;
    Ok((StatusCode::CREATED, with_tokens(&app, &client, &lease)))
}

pub async fn info(app: Shared, client: Caller, Path(id): Path<String>) -> Result<Json<Value>> {
    Ok(with_tokens(&app, &client, &app.backend.lease(&client.owner, &id).await?))
}

pub async fn kill(app: Shared, client: Caller, Path(id): Path<String>) -> Result<StatusCode> {
    Box::pin(app.backend.kill(&client.owner, &id)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    metadata: Option<String>,
    state: Option<String>,
    template: Option<String>,
    started_after: Option<String>,
}

async fn filtered(app: &App, client: &Client, filter: Filter) -> Result<Vec<Lease>> {
    // Clients escape each name and value, and then the list of them.
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let pairs = form_urlencoded::parse(filter.metadata.as_deref().unwrap_or_default().as_bytes());
    let wanted: Vec<_> = pairs.map(|(name, value)| (decode(&name), decode(&value))).collect();
    let after = filter
        .started_after
        .map(|time| time.parse::<jiff::Timestamp>())
        .transpose()
        .map_err(Refusal::invalid)?;
    let mut leases = app.backend.leases(&client.owner).await?;
    leases.retain(|lease| {
        wanted.iter().all(|(name, value)| lease.metadata.get(name) == Some(value))
            && lets_through(filter.state.as_deref(), state_of(app, lease))
            && filter
                .template
                .as_ref()
                .is_none_or(|it| [&lease.template_id, &lease.template_name].contains(&it))
            && after.is_none_or(|after| i128::from(lease.started) >= after.as_millisecond().into())
    });
    Ok(leases)
}

pub async fn list(
    app: Shared,
    client: Caller,
    Query(filter): Query<Filter>,
    Query(page): Query<Page>,
) -> Result<Response> {
    page.of(
        filtered(&app, &client, filter).await?,
        |lease| (lease.started, &lease.id),
        |lease| listed(&app, lease),
    )
}

pub async fn list_running(
    app: Shared,
    client: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<Value>> {
    let leases =
        filtered(&app, &client, Filter { state: Some("running".into()), ..filter }).await?;
    Ok(Json(leases.iter().map(|lease| listed(&app, lease)).collect()))
}

#[derive(Deserialize)]
pub struct Connection {
    timeout: Option<u64>,
    memory: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

pub async fn connect(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    body: Message<Connection>,
) -> Result<Json<Value>> {
    let Connection { timeout, memory, others } = body.0;
    others.refuse()?;
    let served =
        Box::pin(app.backend.connect(&client.owner, &id, timeout, memory == Some(false))).await?;
    Ok(with_tokens(&app, &client, &served.lease))
}

pub async fn resume(
    app: Shared,
    client: Caller,
    id: Path<String>,
    body: Message<Connection>,
) -> Result<(StatusCode, Json<Value>)> {
    Ok((StatusCode::CREATED, connect(app, client, id, body).await?))
}

#[derive(Deserialize)]
pub struct Timeout {
    timeout: u64,
}

pub async fn set_timeout(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    body: Message<Timeout>,
) -> Result<StatusCode> {
    Box::pin(app.backend.set_timeout(&client.owner, &id, body.0.timeout)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct Pause {
    memory: Option<bool>,
}

pub async fn pause(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    body: Message<Pause>,
) -> Result<StatusCode> {
    Box::pin(app.backend.pause(&client.owner, &id, pause_mode(body.0.memory))).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    paused_retention_seconds: Option<u64>,
}

pub async fn set_retention(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    body: Message<Retention>,
) -> Result<StatusCode> {
    app.backend.set_retention(&client.owner, &id, body.0.paused_retention_seconds).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// In seconds since 1970.
#[derive(Deserialize)]
pub struct Period {
    start: Option<u64>,
    end: Option<u64>,
}

/// No history is kept, so the one sample is of this moment.
pub async fn metrics(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    Query(period): Query<Period>,
) -> Result<Json<Value>> {
    let (lease, now) = (app.backend.lease(&client.owner, &id).await?, app.backend.now());
    if period.start.is_some_and(|start| start > now / 1000) {
        return Ok(Json(json!([])));
    }
    // A client's "now" has been rounded down, and has had to travel.
    if period.end.is_some_and(|end| end.saturating_add(5) < now / 1000) {
        return Err(Refusal::not_served("the history of a sandbox's metrics"));
    }
    let (cpus, memory) = app.backend.limits(lease.launch.size);
    let metrics = Box::pin(app.backend.reach(lease)).await?.metrics().await?;
    Ok(Json(json!([{
        "timestamp": time(now),
        "timestampUnix": now / 1000,
        "cpuCount": cpus,
        "cpuUsedPct": (100.0 * metrics.busy_cpus / f64::from(cpus)).min(100.0),
        "memUsed": metrics.memory,
        "memTotal": u64::from(memory) << 20,
        "memCache": 0,
        "diskUsed": metrics.disk.0,
        "diskTotal": metrics.disk.1,
    }])))
}

pub async fn set_network(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    body: Message<Network>,
) -> Result<StatusCode> {
    Box::pin(app.backend.set_egress(&client.owner, &id, body.0.egress()?)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
pub struct Fork {
    timeout: Option<u64>,
    count: Option<usize>,
}

pub async fn fork(
    app: Shared,
    client: Caller,
    Path(id): Path<String>,
    body: Message<Fork>,
) -> Result<(StatusCode, Json<Value>)> {
    let Fork { timeout, count } = body.0;
    let forks = Box::pin(app.backend.fork(&client.owner, &id, count.unwrap_or(1), timeout)).await?;
    let shown = |fork: sandbox::Result<Lease>| match fork.map_err(Refusal::from) {
        Ok(lease) => json!({ "sandbox": with_tokens(&app, &client, &lease).0 }),
        Err(Refusal { status, message }) => {
            json!({ "error": { "code": status.as_u16(), "message": message } })
        }
    };
    Ok((StatusCode::CREATED, Json(forks.into_iter().map(shown).collect())))
}
