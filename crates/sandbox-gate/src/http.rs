//! Passing HTTP on request by request: on port 80, where each must name the allowed host, and inside
//! the TLS that the gate ends for a secret. One connection inside has one outside, of the same version.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use hyper::body::Incoming;
use hyper::header::{HOST, PROXY_AUTHORIZATION, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, client, server};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use sandbox_domain::network::hostnames::{self, HostName, excerpt};
use sandbox_domain::network::refusals::Refusal;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::failure::failed;
use crate::secrets::{Body, Scrubber, copy_scrubbed, scrub_response};
use crate::state::Shared;
use crate::stream::BoxedStream;

/// The most that a request's line and headers may hold.
const MAX_HEAD: usize = 128 << 10;
const MAX_STREAMS: u32 = 100;

/// The host that a connection is for.
pub struct Destination {
    pub shared: Arc<Shared>,
    pub name: HostName,
    pub port: u16,
    pub proxy: Option<Intercept>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    One,
    Two,
}

enum Upstream {
    One(tokio::sync::Mutex<client::conn::http1::SendRequest<Incoming>>),
    Two(client::conn::http2::SendRequest<Incoming>),
}

/// Forwards the requests of one connection.
struct Forwarder {
    destination: Destination,
    upstream: Upstream,
    refusals: mpsc::Sender<Refusal>,
    is_upgrading: AtomicBool,
    /// The two ends of a WebSocket, inside and outside.
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade, Scrubber)>>,
}

/// Runs a connection's tasks, and ends them with it.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

/// Forwards requests until either side closes. A refusal ends the whole connection, and no answer is made up for it.
pub async fn serve(
    destination: Destination,
    version: Version,
    inside: BoxedStream,
    outside: BoxedStream,
) -> Result<(), Refusal> {
    let tasks = Tasks(CancellationToken::new());
    let (refusals, mut refused) = mpsc::channel(1);
    let _ending = tasks.0.clone().drop_guard();
    let (upstream, upstream_ended) = connect(version, outside, &tasks).await.map_err(failed)?;
    let forwarder = Arc::new(Forwarder {
        destination,
        upstream,
        refusals,
        is_upgrading: false.into(),
        upgrade: Mutex::default(),
    });
    tokio::select! {
        biased;
        Some(refusal) = refused.recv() => Err(refusal),
        () = answer(&forwarder, version, inside, tasks, upstream_ended) => Ok(()),
    }
}

async fn connect(
    version: Version,
    outside: BoxedStream,
    tasks: &Tasks,
) -> hyper::Result<(Upstream, CancellationToken)> {
    use hyper::rt::Executor;
    let (outside, ended) = (TokioIo::new(outside), CancellationToken::new());
    let ending = ended.clone().drop_guard();
    if version == Version::Two {
        let (sender, connection) =
            client::conn::http2::Builder::new(tasks.clone()).handshake(outside).await?;
        tasks.execute(async move { drop((connection.await, ending)) });
        return Ok((Upstream::Two(sender), ended));
    }
    let (sender, connection) =
        client::conn::http1::Builder::new().preserve_header_case(true).handshake(outside).await?;
    tasks.execute(async move { drop((connection.with_upgrades().await, ending)) });
    Ok((Upstream::One(sender.into()), ended))
}

/// Serves the client. When the server closes, the client is closed too, once it has all its answers.
///
/// A connection that breaks is an end like any other, which both sides see for themselves, so no error is kept.
async fn answer(
    forwarder: &Arc<Forwarder>,
    version: Version,
    inside: BoxedStream,
    tasks: Tasks,
    upstream_ended: CancellationToken,
) {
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
        return;
    }
    let mut builder = server::conn::http1::Builder::new();
    builder
        .auto_date_header(false)
        .preserve_header_case(true)
        .half_close(true)
        .max_buf_size(MAX_HEAD);
    let mut connection = std::pin::pin!(builder.serve_connection(inside, service).with_upgrades());
    if upstream_ended.run_until_cancelled(&mut connection).await.is_none() {
        if !forwarder.is_upgrading.load(Ordering::Relaxed) {
            connection.as_mut().graceful_shutdown();
        }
        let _ = connection.await;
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
        let Destination { shared, name, port, proxy } = &self.destination;
        check_host(&request, name, *port)?;
        // After any other upgrade, as to HTTP/2, requests for other hosts would pass unread.
        let upgrades: Vec<_> = request.headers().get_all(UPGRADE).iter().collect();
        let is_websocket =
            matches!(upgrades[..], [only] if only.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let inside = is_websocket.then(|| hyper::upgrade::on(&mut request));
        self.is_upgrading.store(is_websocket, Ordering::Relaxed);
        if !is_websocket {
            request.headers_mut().remove(UPGRADE);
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
        let mut response = match self.upstream.send(request).await {
            Ok(response) => response,
            Err(error) => return Ok(Err(error)),
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let inside = inside.ok_or_else(|| failed("the server changed the protocol unasked"))?;
            let upgrade = (inside, hyper::upgrade::on(&mut response), scrubber.clone());
            *self.upgrade.lock().unwrap_or_else(PoisonError::into_inner) = Some(upgrade);
        } else {
            self.is_upgrading.store(false, Ordering::Relaxed);
        }
        scrub_response(response, scrubber, self.refusals.clone()).await.map(Ok)
    }
}

impl Upstream {
    async fn send(&self, request: Request<Incoming>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Two(sender) => sender.clone().send_request(request).await,
            Self::One(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
        }
    }
}

/// Checks that a request names the allowed host, and no other in any of the places where one can stand.
fn check_host<B>(request: &Request<B>, name: &HostName, port: u16) -> Result<(), Refusal> {
    let in_target = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let in_headers = request.headers().get_all(HOST).iter().map(|host| host.as_bytes());
    let named: Vec<_> = in_headers.chain(in_target).map(String::from_utf8_lossy).collect();
    let fits = |text: &str| {
        hostnames::with_port(text).is_ok_and(|(host, given)| {
            given.unwrap_or(port) == port && host.parse().ok().as_ref() == Some(name)
        })
    };
    match named.iter().find(|text| !fits(text)) {
        Some(other) => Err(Refusal::OtherName(excerpt(other))),
        None if named.is_empty() || request.method() == Method::CONNECT => {
            Err(Refusal::OtherName(String::new()))
        }
        None => Ok(()),
    }
}
