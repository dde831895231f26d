//! Passing HTTP on request by request: on port 80, where each must name the allowed host, and inside
//! the TLS that the gate ends. Both sides speak the same version.
//!
//! The gate follows no redirect: each goes back to the client.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{EXPECT, PROXY_AUTHORIZATION, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, server};
use hyper_util::rt::TokioIo;
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::network::rules::HTTPS;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::failure::failed;
use crate::request_body::RequestBody;
use crate::requests;
use crate::secrets::{Body, Scrubber, copy_scrubbed, scrub_response};
use crate::stream::BoxedStream;
use crate::upstream::{Destination, MAX_HEAD, MAX_HEADERS, Tasks, Upstream, Version};

const MAX_STREAMS: u32 = 100;
/// How long a body waits for the server's `100 Continue`. Clients wait as long, since some servers send none.
const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);

/// Forwards the requests of one connection.
struct Forwarder {
    destination: Destination,
    upstream: Upstream,
    refusals: mpsc::Sender<Refusal>,
    has_had_a_request: AtomicBool,
    is_upgrading: AtomicBool,
    /// The two ends of a WebSocket, inside and outside.
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade, Scrubber)>>,
}

/// Forwards requests until either side closes. Any refusal but that of `allow_requests` ends the whole connection.
pub async fn serve(
    destination: Destination,
    version: Version,
    inside: BoxedStream,
    outside: BoxedStream,
) -> Result<(), Refusal> {
    let tasks = Tasks(CancellationToken::new());
    let (refusals, mut refused) = mpsc::channel(1);
    let _ending = tasks.0.clone().drop_guard();
    let (upstream, upstream_ended) =
        Upstream::connect(version, outside, &tasks).await.map_err(failed)?;
    let forwarder = Arc::new(Forwarder {
        destination,
        upstream,
        refusals,
        has_had_a_request: false.into(),
        is_upgrading: false.into(),
        upgrade: Mutex::default(),
    });
    tokio::select! {
        biased;
        Some(refusal) = refused.recv() => Err(refusal),
        answered = answer(&forwarder, version, inside, tasks, upstream_ended) => answered,
    }
}

/// Serves the client. When the server closes, the client is closed too, once it has all its answers.
///
/// A connection that breaks is an end like any other, which both sides see for themselves. Only what is not HTTP is refused.
async fn answer(
    forwarder: &Arc<Forwarder>,
    version: Version,
    inside: BoxedStream,
    tasks: Tasks,
    upstream_ended: CancellationToken,
) -> Result<(), Refusal> {
    let (inside, own) = (TokioIo::new(inside), forwarder.clone());
    let service = service_fn(move |request| own.clone().pass(request));
    if version == Version::Two {
        let mut builder = server::conn::http2::Builder::new(tasks);
        builder
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD as u32);
        let mut connection = std::pin::pin!(builder.serve_connection(inside, service));
        if upstream_ended.run_until_cancelled(&mut connection).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
        return Ok(());
    }
    let mut builder = server::conn::http1::Builder::new();
    builder
        .auto_date_header(false)
        .preserve_header_case(true)
        .half_close(true)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD);
    let mut connection = std::pin::pin!(builder.serve_connection(inside, service).with_upgrades());
    let is_unused = || !forwarder.has_had_a_request.load(Ordering::Relaxed);
    match upstream_ended.run_until_cancelled(&mut connection).await {
        Some(Err(error)) if error.is_parse_too_large() => return Err(failed(error)),
        Some(Err(error)) if error.is_parse() || (error.is_incomplete_message() && is_unused()) => {
            return Err(Refusal::OtherName(String::new()));
        }
        Some(_) => {}
        None if is_unused() && forwarder.upstream.spoke_first() => {
            return Err(Refusal::OtherName(String::new()));
        }
        None => {
            if !forwarder.is_upgrading.load(Ordering::Relaxed) {
                connection.as_mut().graceful_shutdown();
            }
            let _ = connection.await;
        }
    }
    let upgrade = forwarder.upgrade.lock().unwrap_or_else(PoisonError::into_inner).take();
    if let Some((inside, outside, scrubber)) = upgrade
        && let Ok((inside, outside)) = tokio::try_join!(inside, outside)
    {
        let (mut from_inside, to_inside) = tokio::io::split(TokioIo::new(inside));
        let (from_outside, mut to_outside) = tokio::io::split(TokioIo::new(outside));
        let outward = async {
            tokio::io::copy(&mut from_inside, &mut to_outside).await?;
            to_outside.shutdown().await
        };
        let _ = tokio::try_join!(outward, copy_scrubbed(from_outside, to_inside, scrubber));
    }
    Ok(())
}

impl Forwarder {
    async fn pass(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        match self.exchange(request).await {
            Ok(response) => response,
            Err(refusal) => {
                // If the queue is full, another refusal is already ending the connection.
                let _ = self.refusals.try_send(refusal);
                std::future::pending().await
            }
        }
    }

    /// Checks a request, puts its secrets in, and scrubs the response.
    ///
    /// The inner error is the server's own breaking off, which the client is left to see.
    async fn exchange(
        &self,
        mut request: Request<Incoming>,
    ) -> Result<hyper::Result<Response<Body>>, Refusal> {
        let Destination { shared, name, port, proxy, .. } = &self.destination;
        self.has_had_a_request.store(true, Ordering::Relaxed);
        requests::check_host(&request, name, *port)?;
        // After any other upgrade, as to HTTP/2, requests for other hosts would pass unread.
        let upgrades: Vec<_> = request.headers().get_all(UPGRADE).iter().collect();
        let is_websocket =
            matches!(upgrades[..], [only] if only.as_bytes().eq_ignore_ascii_case(b"websocket"));
        if !is_websocket {
            request.headers_mut().remove(UPGRADE);
        }
        if let Err(refusal) = requests::check_rules(&request, &self.destination) {
            shared.note(name, *port, &refusal).await;
            return Ok(Ok(requests::forbidden(request, name, &refusal).await));
        }
        let inside = is_websocket.then(|| hyper::upgrade::on(&mut request));
        self.is_upgrading.store(is_websocket, Ordering::Relaxed);

        let before = shared.config();
        let secrets = || before.policy.secrets_for(name, HTTPS);
        let used = before.vault.used_in(secrets(), request.headers());
        for secret in &used {
            if *port != HTTPS {
                self.note_placeholder(secret, "a request by plain HTTP").await;
            } else if shared.renew(secret).await.is_err() {
                // What the command said is not for the sandbox. The next call on the host is told.
                let failure = failed(format_args!("the command of the secret {secret} has failed"));
                shared.note(name, *port, &failure).await;
            }
        }
        // With its value in a header, a placeholder elsewhere is only text, as in an agent's conversation.
        let marks = before.vault.marks(secrets().filter(|it| !used.contains(&it.name.as_str())));
        let target = request.uri().path_and_query().map_or("", |target| target.as_str());
        if let Some((secret, _)) = marks.iter().find(|(_, mark)| target.contains(mark)) {
            self.note_placeholder(secret, "a URL").await;
        }
        let active = shared.config();
        let scrubber =
            active.vault.swap(active.policy.secrets_for(name, *port), request.headers_mut())?;
        if !scrubber.is_empty() {
            // What is compressed cannot be searched.
            request.headers_mut().remove(SEC_WEBSOCKET_EXTENSIONS);
        }
        if let Some(proxy) = proxy {
            let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            let whole =
                hyper::Uri::builder().scheme("http").authority(name.as_str()).path_and_query(path);
            *request.uri_mut() = whole.build().map_err(failed)?;
            if let Some(login) = proxy.basic_auth() {
                request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
            }
        }
        let hold = hold_until_continue(&mut request);
        let (head, body) = request.into_parts();
        let (body, in_body) = RequestBody::new(body, hold, marks);
        let response =
            self.upstream.send(Request::from_parts(head, body), &self.destination).await?;
        if let Some(secret) = in_body.get() {
            self.note_placeholder(secret, "a request's body").await;
        }
        let mut response = match response {
            Ok(response) => response,
            Err(error) if error.is_parse() => {
                return Err(failed(format_args!("its answer: {error}")));
            }
            Err(error) => return Ok(Err(error)),
        };
        if response.status() == StatusCode::UNAUTHORIZED && *port == HTTPS {
            used.iter().for_each(|secret| active.commands.note_rejected(secret));
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let inside = inside.ok_or_else(|| failed("the server changed the protocol unasked"))?;
            let upgrade = (inside, hyper::upgrade::on(&mut response), scrubber.clone());
            *self.upgrade.lock().unwrap_or_else(PoisonError::into_inner) = Some(upgrade);
        } else {
            self.is_upgrading.store(false, Ordering::Relaxed);
        }
        scrub_response(response, scrubber, self.refusals.clone()).await.map(Ok)
    }

    async fn note_placeholder(&self, secret: &str, place: &str) {
        let Destination { shared, name, port, .. } = &self.destination;
        let refusal = Refusal::Placeholder { secret: secret.into(), place: place.into() };
        shared.note(name, *port, &refusal).await;
    }
}

/// For a request with `Expect`, the wait for the server's word. Reading its body would tell the client to go ahead.
fn hold_until_continue<B>(request: &mut Request<B>) -> Option<BoxFuture<'static, ()>> {
    if request.version() != hyper::Version::HTTP_11 || !request.headers().contains_key(EXPECT) {
        return None;
    }
    let go_ahead = CancellationToken::new();
    let wait = go_ahead.clone().run_until_cancelled_owned(tokio::time::sleep(CONTINUE_TIMEOUT));
    hyper::ext::on_informational(request, move |response| {
        if response.status() == StatusCode::CONTINUE {
            go_ahead.cancel();
        }
    });
    Some(Box::pin(async { wait.await.unwrap_or_default() }))
}
