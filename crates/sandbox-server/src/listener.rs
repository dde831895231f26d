//! Accepting connections, with TLS if there is a certificate, and serving HTTP/1.1 and HTTP/2 on each.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sandbox::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::AbortHandle;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use crate::dispatch::Dispatcher;
use crate::lingering::Lingering;

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 16_384;
/// The most connections that have shown no key or token yet. One more closes the oldest, so that they keep no client out.
const MAX_STRANGERS: usize = 1024;
/// How long a connection may stay without showing one.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client's connection may wait for its next request. E2B's clients give one up after five minutes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// The most bytes of a request's line and headers, and of what one connection buffers.
const MAX_BUFFER: usize = 64 << 10;

pub fn tls(certificates: &[u8], key: &[u8]) -> Result<TlsAcceptor> {
    let invalid = |what: &str, error: &dyn std::fmt::Display| {
        Error::invalid(
            format!("cannot use {what}: {error}"),
            "give a chain of certificates and its key, each as PEM",
        )
    };
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(certificates).collect();
    let chain = chain.map_err(|error| invalid("--tls-cert", &error))?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|error| invalid("--tls-key", &error))?;
    #[allow(deprecated, reason = "the other provider is a large C library")]
    let provider = rustls::crypto::ring::default_provider();
    let mut config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| invalid("--tls-cert with --tls-key", &error))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, dispatcher: Arc<Dispatcher>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut strangers: Vec<(AbortHandle, Arc<AtomicBool>)> = Vec::new();
    while let Ok(permit) = room.clone().acquire_owned().await {
        let socket = match listener.accept().await {
            Ok((socket, _)) => socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let is_trusted = Arc::new(AtomicBool::new(false));
        let serving = serve(socket, tls.clone(), dispatcher.clone(), is_trusted.clone());
        let task = tokio::spawn(async move {
            serving.await;
            drop(permit);
        });
        strangers.push((task.abort_handle(), is_trusted));
        if strangers.len() > MAX_STRANGERS {
            // Those of a burst get their turn first.
            tokio::task::yield_now().await;
            strangers.retain(|(task, is_trusted)| !task.is_finished() && !is_trusted.load(Relaxed));
        }
        if strangers.len() > MAX_STRANGERS {
            strangers.remove(0).0.abort();
        }
    }
}

async fn serve(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    dispatcher: Arc<Dispatcher>,
    is_trusted: Arc<AtomicBool>,
) {
    let serving = async {
        socket.set_nodelay(true)?;
        rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
        match tls {
            Some(tls) => {
                serve_http(tls.accept(socket).await?, dispatcher, is_trusted.clone()).await
            }
            None => serve_http(socket, dispatcher, is_trusted.clone()).await,
        }
    };
    let stays_a_stranger = async {
        sleep(STRANGER_TIMEOUT).await;
        !is_trusted.load(Relaxed)
    };
    let mut serving = Box::pin(serving);
    let served = tokio::select! {
        served = &mut serving => served,
        true = stays_a_stranger => return,
    };
    if let Err(error) = served {
        tracing::debug!(%error, "a connection has failed");
    }
}

async fn serve_http(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    dispatcher: Arc<Dispatcher>,
    is_trusted: Arc<AtomicBool>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let service = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        let (dispatcher, is_trusted) = (dispatcher.clone(), is_trusted.clone());
        Box::pin(async move {
            let request = request.map(|body| Body::new(Lingering::new(body)));
            Ok::<_, Infallible>(dispatcher.answer(request, &is_trusted).await)
        })
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(MAX_BUFFER);
    // One upload that stalls must not take the whole connection's window.
    builder
        .http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(1024)
        .initial_stream_window_size(256 << 10)
        .initial_connection_window_size(8 << 20);
    builder.serve_connection_with_upgrades(TokioIo::new(socket), service).await
}
