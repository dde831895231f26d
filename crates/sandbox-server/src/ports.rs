//! Passing HTTP and WebSocket on to a port in a sandbox, on one connection for each request.
//!
//! With no domain, a client's `get_host(8000)` gives a name such as `8000-ID.localhost:7700`.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{CONNECTION, HOST, HeaderValue, UPGRADE};
use axum::http::{HeaderMap, StatusCode, Uri, Version};
use axum::response::Response;
use hyper_util::rt::TokioIo;
use sandbox::{ErrorKind, Sandbox};

use crate::limits::InFlight;
use crate::refusal::{Refusal, Result};

/// The headers that are for one connection, and those that routed the request.
const NOT_PASSED_ON: [&str; 7] = [
    "connection",
    "e2b-sandbox-id",
    "e2b-sandbox-port",
    "keep-alive",
    "proxy-authorization",
    "te",
    "transfer-encoding",
];

fn bad_gateway(message: String) -> Refusal {
    Refusal::new(StatusCode::BAD_GATEWAY, message)
}

fn keep_end_to_end(headers: &mut HeaderMap) {
    for name in NOT_PASSED_ON {
        headers.remove(name);
    }
    if headers.contains_key(UPGRADE) {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    }
}

pub async fn pass_on(
    sandbox: &Sandbox,
    port: u16,
    host: &str,
    mut request: Request,
    in_flight: InFlight,
) -> Result<Response> {
    let failed =
        |error: hyper::Error| bad_gateway(format!("port {port} gave no HTTP answer: {error}"));
    let socket = sandbox.connect(port).await.map_err(|error| match error.kind() {
        // E2B's clients look for the words "port is not open".
        ErrorKind::NotFound => bad_gateway(format!(
            "the sandbox runs, but its port is not open: nothing listens on {port}"
        )),
        _ => Refusal::inside(error),
    })?;
    let from_client = hyper::upgrade::on(&mut request);
    keep_end_to_end(request.headers_mut());
    request.headers_mut().insert(HOST, HeaderValue::from_str(host).map_err(Refusal::invalid)?);
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    *request.version_mut() = Version::HTTP_11;

    let mut handshake = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        handshake.max_buf_size(128 << 10).handshake(TokioIo::new(socket)).await.map_err(failed)?;
    let in_flight = Arc::new(in_flight);
    let of_connection = in_flight.clone();
    tokio::spawn(async move {
        let _held = of_connection;
        // Its failure is that of the answer or its body too.
        let _ = connection.with_upgrades().await;
    });
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let from_sandbox = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let _held = in_flight;
            if let Ok((client, inside)) = tokio::try_join!(from_client, from_sandbox) {
                // Either end may simply go away.
                let _ = tokio::io::copy_bidirectional(
                    &mut TokioIo::new(client),
                    &mut TokioIo::new(inside),
                )
                .await;
            }
        });
    }
    keep_end_to_end(response.headers_mut());
    *response.version_mut() = Version::HTTP_11;
    Ok(response.map(Body::new))
}
