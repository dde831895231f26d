//! Connecting to a host that is allowed: directly, to where a rule leads, or through the host's proxy.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_ok;
use http_body_util::Empty;
use hyper::Request;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::network::policy::Route;
use sandbox_domain::network::refusals::Refusal;
use sandbox_domain::network::rules::HTTP;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::failure::failed;
use crate::state::Shared;
use crate::stream::BoxedStream;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The next address is tried beside one that has not answered in this time.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;

/// A connection to a host or to the proxy for it.
pub struct Dialed {
    pub stream: BoxedStream,
    /// The address that the rules were asked about, if they were.
    pub checked: Option<IpAddr>,
    /// The proxy that the stream leads to, if each request must be worded for one.
    pub proxy: Option<Intercept>,
}

pub async fn dial(
    shared: &Shared,
    name: &HostName,
    port: u16,
    route: &Route,
) -> Result<Dialed, Refusal> {
    let dial = async {
        if let Route::Redirected(target) = route {
            let (stream, _) = connect(resolve(shared, &target.host, target.port).await?).await?;
            return Ok(Dialed { stream, checked: None, proxy: None });
        }
        let Some(proxy) = shared.config().outbound.proxy_for(name, port)? else {
            let (stream, address) =
                connect(admitted(shared, resolve(shared, name.as_str(), port).await?)?).await?;
            return Ok(Dialed { stream, checked: Some(address), proxy: None });
        };
        // The proxy resolves the name. Where the host can too, a name that nobody listed must not be a local one.
        if *route == Route::PublicOnly
            && let Ok(addresses) = resolve(shared, name.as_str(), port).await
        {
            admitted(shared, addresses)?;
        }
        Box::pin(through_proxy(shared, proxy, name, port)).await
    };
    timeout(CONNECT_TIMEOUT, dial)
        .await
        .unwrap_or_else(|_| Err(failed("it did not answer in 30 s")))
}

/// Resolves `host` to at least one address.
async fn resolve(shared: &Shared, host: &str, port: u16) -> Result<Vec<SocketAddr>, Refusal> {
    if let Ok(address) = host.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let permit = shared.lookups.clone().acquire_owned().await;
    let name = host.to_owned();
    let look_up = move || {
        let _permit = permit;
        (name, port).to_socket_addrs().map(Vec::from_iter)
    };
    match tokio::task::spawn_blocking(look_up).await {
        Ok(Ok(addresses)) if !addresses.is_empty() => Ok(addresses),
        _ => Err(failed(format_args!("the host cannot resolve {host}"))),
    }
}

/// Keeps the addresses that the rules admit, and refuses if that leaves none.
fn admitted(shared: &Shared, addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Refusal> {
    let active = shared.config();
    let (admitted, refused): (Vec<_>, Vec<_>) =
        addresses.into_iter().partition(|address| active.policy.admits_address(address.ip()));
    match refused.first() {
        Some(address) if admitted.is_empty() => Err(Refusal::NotPublic(address.ip())),
        _ => Ok(admitted),
    }
}

/// Connects to the first of `addresses` that answers. There must be one.
async fn connect(addresses: Vec<SocketAddr>) -> Result<(BoxedStream, IpAddr), Refusal> {
    let attempt = |(address, rank): (SocketAddr, u32)| {
        Box::pin(async move {
            if rank > 0 {
                sleep(HEAD_START * rank).await;
            }
            let stream = TcpStream::connect(address)
                .await
                .map_err(|error| failed(format_args!("{address}: {error}")))?;
            // Without it, the connection is only slower.
            let _ = stream.set_nodelay(true);
            Ok((BoxedStream::new(stream), address.ip()))
        })
    };
    select_ok(addresses.into_iter().take(MAX_ADDRESSES).zip(0..).map(attempt))
        .await
        .map(|(first, _)| first)
}

async fn through_proxy(
    shared: &Shared,
    proxy: Intercept,
    name: &HostName,
    port: u16,
) -> Result<Dialed, Refusal> {
    let uri = proxy.uri();
    let of_proxy = |why: &dyn Display| failed(format_args!("the host's proxy: {why}"));
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_secure = uri.scheme_str() == Some("https");
    let reach = async {
        let port = uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let (stream, _) = connect(resolve(shared, host, port).await?).await?;
        Ok::<BoxedStream, Refusal>(if is_secure {
            BoxedStream::new(shared.config().outbound.secure(stream, host, Vec::new()).await?)
        } else {
            stream
        })
    };
    let stream = reach.await.map_err(|why| of_proxy(&why))?;
    // Proxies seldom open a tunnel to port 80.
    if port == HTTP {
        return Ok(Dialed { stream, checked: None, proxy: Some(proxy) });
    }
    let target = format!("{name}:{port}");
    let mut request = Request::connect(&target)
        .header(HOST, &target)
        .body(Empty::<Bytes>::new())
        .map_err(failed)?;
    if let Some(login) = proxy.basic_auth() {
        request.headers_mut().insert(PROXY_AUTHORIZATION, login.clone());
    }
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
        .await
        .map_err(|why| of_proxy(&why))?;
    let open = async move {
        let response = sender.send_request(request).await.map_err(|why| of_proxy(&why))?;
        if !response.status().is_success() {
            return Err(of_proxy(&response.status()));
        }
        hyper::upgrade::on(response).await.map_err(|why| of_proxy(&why))
    };
    // If the connection fails, so does `open`.
    let (tunnel, _) = tokio::join!(open, connection.with_upgrades());
    Ok(Dialed { stream: BoxedStream::new(TokioIo::new(tunnel?)), checked: None, proxy: None })
}
