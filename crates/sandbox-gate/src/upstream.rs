//! The connection to a server, on which one client's requests are sent.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::body::Incoming;
use hyper::rt::Executor;
use hyper::{Request, Response, client};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::network::policy::Route;
use sandbox_domain::network::refusals::Refusal;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::dial::{self, CONNECT_TIMEOUT};
use crate::failure::failed;
use crate::request_body::RequestBody;
use crate::state::Shared;
use crate::stream::BoxedStream;

pub const HTTP_2: &[u8] = b"h2";
/// The most that the first line and the headers of a request or a response may hold.
pub const MAX_HEAD: usize = 128 << 10;
pub const MAX_HEADERS: usize = 1024;

/// The host that a connection is for.
pub struct Destination {
    pub shared: Arc<Shared>,
    pub name: HostName,
    pub port: u16,
    pub route: Route,
    pub proxy: Option<Intercept>,
}

impl Destination {
    /// Begins TLS with the server, and gives the one of `protocols` that it chose.
    pub async fn secure(
        &self,
        stream: BoxedStream,
        protocols: Vec<Vec<u8>>,
    ) -> Result<(BoxedStream, Option<Vec<u8>>), Refusal> {
        let outbound = self.shared.config().outbound.clone();
        let stream = outbound.secure(stream, self.name.as_str(), protocols).await?;
        let protocol = stream.get_ref().1.alpn_protocol().map(Vec::from);
        Ok((BoxedStream::new(stream), protocol))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    One,
    Two,
}

/// Runs a connection's tasks, and ends them with it.
#[derive(Clone)]
pub struct Tasks(pub CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

pub enum Upstream {
    /// The flag is set if the connection has ended with an error.
    One(Mutex<client::conn::http1::SendRequest<RequestBody>>, Arc<AtomicBool>),
    Two(client::conn::http2::SendRequest<RequestBody>, Tasks),
}

impl Upstream {
    /// Begins HTTP on `outside`. The token is cancelled when that connection has ended.
    pub async fn connect(
        version: Version,
        outside: BoxedStream,
        tasks: &Tasks,
    ) -> hyper::Result<(Self, CancellationToken)> {
        let (outside, ended) = (TokioIo::new(outside), CancellationToken::new());
        let ending = ended.clone().drop_guard();
        if version == Version::Two {
            let (sender, connection) = client::conn::http2::Builder::new(tasks.clone())
                .max_header_list_size(MAX_HEAD as u32)
                .handshake(outside)
                .await?;
            tasks.execute(async move { drop((connection.await, ending)) });
            return Ok((Self::Two(sender, tasks.clone()), ended));
        }
        let (sender, connection) = client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .max_headers(MAX_HEADERS)
            .handshake(outside)
            .await?;
        let has_failed = Arc::new(AtomicBool::new(false));
        let upstream = Self::One(sender.into(), has_failed.clone());
        tasks.execute(async move {
            let is_failure =
                |error: hyper::Error| !error.is_incomplete_message() && error.source().is_none();
            has_failed
                .store(connection.with_upgrades().await.is_err_and(is_failure), Ordering::Relaxed);
            drop(ending);
        });
        Ok((upstream, ended))
    }

    /// For a connection that has ended with no request: whether the server sent something, as none that speaks HTTP would.
    pub fn spoke_first(&self) -> bool {
        matches!(self, Self::One(_, has_failed) if has_failed.load(Ordering::Relaxed))
    }

    /// Sends a request. If the server has said GOAWAY and has not acted on it, it goes on a new connection, as a client's own would.
    pub async fn send(
        &self,
        request: Request<RequestBody>,
        destination: &Destination,
    ) -> Result<hyper::Result<Response<Incoming>>, Refusal> {
        let Self::Two(_, tasks) = self else { return Ok(self.send_once(request).await) };
        let (head, body) = request.into_parts();
        let spare = body.share();
        match self.send_once(Request::from_parts(head.clone(), body)).await {
            Err(error) if was_not_processed(&error) && spare.is_unread() => {
                let Destination { shared, name, port, route, .. } = destination;
                let reconnect = async {
                    let dialed = dial::dial(shared, name, *port, route).await?;
                    let (outside, _) =
                        destination.secure(dialed.stream, vec![HTTP_2.into()]).await?;
                    Self::connect(Version::Two, outside, tasks).await.map_err(failed)
                };
                let (next, _) = timeout(CONNECT_TIMEOUT, Box::pin(reconnect))
                    .await
                    .unwrap_or_else(|_| Err(failed("it did not answer in 30 s")))?;
                Ok(next.send_once(Request::from_parts(head, spare)).await)
            }
            response => Ok(response),
        }
    }

    async fn send_once(&self, request: Request<RequestBody>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Two(sender, _) => sender.clone().send_request(request).await,
            Self::One(sender, _) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
        }
    }
}

/// Whether a request failed before it was sent, or HTTP/2 says that the server has done nothing with it.
fn was_not_processed(error: &hyper::Error) -> bool {
    let is_declined = |cause: &h2::Error| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away() && cause.is_remote(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    };
    error.is_canceled()
        || error.is_closed()
        || error.source().and_then(|cause| cause.downcast_ref()).is_some_and(is_declined)
}
