//! Commands and terminals. Each is a detached program, so it outlives its request and this server.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::{Extension, Json};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::stream::{self, StreamExt};
use sandbox::internal::serve::Served;
use sandbox::internal::serve::{Attached, Detached};
use sandbox::{ErrorKind, Event, Outcome, Output};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connect::{self, Answer, Call, Messages};
use crate::app::App;
use crate::body::{self, MAX_MESSAGE};
use crate::frames::Decoder;
use crate::refusal::{Refusal, Result};

/// The most bytes of a command that a listing gives back. A longer one is listed without its variables, and with its arguments cut.
const MAX_LABEL: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

/// What the sandbox keeps with a command, for listings.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Label {
    config: Config,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
}

#[derive(Deserialize)]
pub struct Start {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Deserialize)]
struct Terminal {
    #[serde(default)]
    size: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    rows: u16,
    cols: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Selector {
    Pid(u32),
    Tag(String),
}

/// A request about one command.
#[derive(Deserialize)]
pub struct About {
    process: Selector,
    pty: Option<Terminal>,
    input: Option<Input>,
    signal: Option<Value>,
}

/// Bytes, in base64.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    Stdin(String),
    Pty(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum InputEvent {
    Start { process: Selector },
    Data { input: Input },
    Keepalive(IgnoredAny),
}

impl Label {
    fn encode(mut self) -> String {
        let whole = json!(self).to_string();
        if whole.len() <= MAX_LABEL {
            return whole;
        }
        let cut = |text: &String| format!("{text:.256}");
        let Config { cmd, args, cwd, .. } = &self.config;
        self.config = Config {
            cmd: cut(cmd),
            args: args.iter().take(8).map(cut).collect(),
            envs: BTreeMap::new(),
            cwd: cwd.as_ref().map(cut),
        };
        json!(Self { tag: self.tag.as_ref().map(cut), ..self }).to_string()
    }
}

impl Selector {
    async fn find(&self, served: &Served) -> Result<Detached> {
        let pid = match self {
            Self::Pid(pid) => *pid,
            Self::Tag(tag) => {
                let found = running(served)
                    .await?
                    .into_iter()
                    .find(|(_, label)| label.tag.as_ref() == Some(tag));
                found
                    .ok_or_else(|| {
                        Refusal::new(
                            StatusCode::NOT_FOUND,
                            format!("process with tag {tag:.100} not found"),
                        )
                    })?
                    .0
            }
        };
        Ok(served.sandbox.detached(pid))
    }
}

impl Input {
    async fn write_to(&self, process: &Detached) -> Result<()> {
        let (Self::Stdin(text) | Self::Pty(text)) = self;
        let bytes = BASE64_STANDARD
            .decode(text)
            .map_err(|_| Refusal::invalid("the input is not base64"))?;
        process.write(&bytes).await.map_err(Refusal::inside)
    }
}

async fn running(served: &Served) -> Result<Vec<(u32, Label)>> {
    let listed = served.sandbox.list_detached().await.map_err(Refusal::inside)?;
    Ok(listed
        .into_iter()
        .map(|(pid, label)| (pid, serde_json::from_str(&label).unwrap_or_default()))
        .collect())
}

fn event(kind: &str, content: Value) -> Value {
    json!({ "event": { kind: content } })
}

fn end_of(output: &Output) -> Result<Value> {
    let (code, status) = match output.outcome() {
        Outcome::TimedOut => return Err(connect::timed_out()),
        Outcome::Exited => {
            (i32::from(output.exit_code()), format!("exit status {}", output.exit_code()))
        }
        Outcome::OutOfMemory => (-1, "killed for the sandbox's memory limit".into()),
        _ => (-1, format!("signal {}", output.exit_code().saturating_sub(128))),
    };
    let mut end = json!({ "exitCode": code, "exited": code >= 0, "status": status });
    if code != 0 {
        let notices = output.notices().iter().map(|notice| format!("; {}", notice.message()));
        end["error"] = String::from_iter([status].into_iter().chain(notices)).into();
    }
    Ok(event("end", end))
}

/// A command's pid, its output and its end.
fn events(attached: Attached) -> Messages {
    let is_terminal = attached.is_on_terminal();
    let start = event("start", json!({ "pid": attached.pid() }));
    let rest = stream::try_unfold(Some(attached), move |attached| async move {
        let Some(mut attached) = attached else { return Ok(None) };
        let (stream, bytes) = match Box::pin(attached.next()).await.map_err(Refusal::inside)? {
            Event::Stdout(bytes) => (if is_terminal { "pty" } else { "stdout" }, bytes),
            Event::Stderr(bytes) => ("stderr", bytes),
            Event::Finished(output) => return Ok(Some((end_of(&output)?, None))),
            _ => return Ok(Some((event("keepalive", json!({})), Some(attached)))),
        };
        Ok(Some((event("data", json!({ stream: BASE64_STANDARD.encode(bytes) })), Some(attached))))
    });
    stream::iter([Ok(start)]).chain(rest).boxed()
}

pub async fn start(call: Call<Start>) -> Response {
    let Start { process, pty, tag, stdin } = call.message;
    let words = [&process.cmd].into_iter().chain(&process.args).map(String::as_str);
    let mut command = call.served.program(words, call.user.as_deref(), process.cwd.as_deref());
    command = process.envs.iter().fold(command, |command, (name, value)| command.env(name, value));
    if stdin != Some(false) {
        command = command.piped_stdin();
    }
    if let Some(timeout) = call.timeout {
        command = command.timeout(timeout);
    }
    let size = pty.map(|it| (it.size.rows, it.size.cols));
    let label = Label { config: process, tag }.encode();
    let started = Box::pin(call.served.sandbox.spawn_detached(command, &label, size)).await;
    let started = started.map_err(|error| match error.kind() {
        // It is the user or the directory that is missing, and not the sandbox.
        ErrorKind::NotFound => Refusal::invalid(error.message()),
        _ => Refusal::inside(error),
    });
    connect::stream(started.map(events), event("keepalive", json!({})), call.timeout)
}

pub async fn connect(call: Call<About>) -> Response {
    let attach = async {
        call.message
            .process
            .find(&call.served)
            .await?
            .attach()
            .await
            .map(events)
            .map_err(Refusal::inside)
    };
    connect::stream(Box::pin(attach).await, event("keepalive", json!({})), call.timeout)
}

pub async fn list(call: Call<IgnoredAny>) -> Answer {
    let shown = |(pid, label): (u32, Label)| {
        let mut shown = json!(label);
        shown["pid"] = pid.into();
        shown
    };
    Ok(Json(
        json!({ "processes": Vec::from_iter(running(&call.served).await?.into_iter().map(shown)) }),
    ))
}

pub async fn resize(call: Call<About>) -> Answer {
    let Size { rows, cols } =
        call.message.pty.ok_or_else(|| Refusal::invalid("the call has no size"))?.size;
    call.message.process.find(&call.served).await?.resize(rows, cols).await?;
    Ok(Json(json!({})))
}

pub async fn send_input(call: Call<About>) -> Answer {
    let input = call.message.input.ok_or_else(|| Refusal::invalid("the call has no input"))?;
    input.write_to(&call.message.process.find(&call.served).await?).await?;
    Ok(Json(json!({})))
}

pub async fn stream_input(
    State(app): State<Arc<App>>,
    Extension(served): Extension<Arc<Served>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let feed = async {
        connect::is_framed(&headers)?;
        let (mut chunks, mut decoder) =
            (body.into_data_stream(), Decoder::new(MAX_MESSAGE as usize));
        let (mut process, mut charge) = (None, app.limits.charge());
        while let Some(chunk) = chunks.next().await {
            decoder.push(&chunk.map_err(body::cut_short)?);
            charge.cover(decoder.buffered())?;
            while let Some(message) = decoder.message()? {
                match (body::parse(&message)?, &process) {
                    (InputEvent::Start { process: selector }, _) => {
                        process = Some(selector.find(&served).await?)
                    }
                    (InputEvent::Data { input }, Some(process)) => input.write_to(process).await?,
                    (InputEvent::Data { .. }, None) => {
                        return Err(Refusal::invalid("input came before the start"));
                    }
                    (InputEvent::Keepalive(_), _) => {}
                }
                charge = app.limits.charge();
            }
        }
        decoder.finish()?;
        Ok(stream::iter([Ok(json!({}))]).boxed())
    };
    connect::stream(Box::pin(feed).await, json!({}), None)
}

pub async fn signal(call: Call<About>) -> Answer {
    let number = match call.message.signal.unwrap_or_default() {
        signal if signal == "SIGNAL_SIGKILL" || signal == 9 => 9,
        signal if signal == "SIGNAL_SIGTERM" || signal == 15 => 15,
        _ => {
            return Err(Refusal::invalid(
                "the signal is neither SIGNAL_SIGTERM nor SIGNAL_SIGKILL",
            )
            .into());
        }
    };
    call.message.process.find(&call.served).await?.send_signal(number).await?;
    Ok(Json(json!({})))
}

pub async fn close_stdin(call: Call<About>) -> Answer {
    call.message.process.find(&call.served).await?.close_stdin().await?;
    Ok(Json(json!({})))
}
