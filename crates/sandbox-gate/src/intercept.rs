//! Ending a client's TLS at the gate, for a host that has secrets.

use sandbox_domain::network::refusals::Refusal;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::dial::CONNECT_TIMEOUT;
use crate::failure::failed;
use crate::http::{self, Destination, Version};
use crate::stream::BoxedStream;

const HTTP_2: &[u8] = b"h2";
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
        let protocols = offered
            .iter()
            .filter(|protocol| [HTTP_2, HTTP_1].contains(&&protocol[..]))
            .cloned()
            .collect();
        let outside = destination
            .shared
            .config()
            .outbound
            .secure(outside, destination.name.as_str(), protocols)
            .await?;
        let protocol = outside.get_ref().1.alpn_protocol().map(Vec::from);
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
    http::serve(destination, version, BoxedStream::new(inside), BoxedStream::new(outside)).await
}
