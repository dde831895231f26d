//! Ending a client's TLS at the gate, for a host whose requests are read.

use sandbox_domain::network::refusals::Refusal;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::dial::CONNECT_TIMEOUT;
use crate::failure::failed;
use crate::http;
use crate::stream::BoxedStream;
use crate::upstream::{Destination, HTTP_2, Version};

const HTTP_1: &[u8] = b"http/1.1";

/// Forwards HTTP between two TLS sessions. The server is verified first, and the client then gets the
/// version of HTTP that the server chose.
pub async fn intercept(
    destination: Destination,
    inside: BoxedStream,
    outside: BoxedStream,
    offered: &[Vec<u8>],
) -> Result<(), Refusal> {
    let secure = async {
        let is_plain = destination.route.is_plain_http();
        let is_served =
            |protocol: &&Vec<u8>| **protocol == HTTP_1 || (**protocol == HTTP_2 && !is_plain);
        let mut protocols: Vec<_> = offered.iter().filter(is_served).cloned().collect();
        let (outside, protocol) = if is_plain {
            (outside, protocols.pop())
        } else {
            destination.secure(outside, protocols).await?
        };
        let version = if protocol.as_deref() == Some(HTTP_2) { Version::Two } else { Version::One };
        let config =
            destination.shared.authority.server_for(&destination.name, protocol).map_err(failed)?;
        let inside = TlsAcceptor::from(config).accept(inside).await.map_err(|error| {
            failed(format_args!("the program did not take the gate's certificate, whose root is in $SSL_CERT_FILE: {error}"))
        })?;
        Ok((version, inside, outside))
    };
    let (version, inside, outside) = timeout(CONNECT_TIMEOUT, secure)
        .await
        .unwrap_or_else(|_| Err(failed("TLS did not begin in 30 s")))?;
    http::serve(destination, version, BoxedStream::new(inside), outside).await
}
