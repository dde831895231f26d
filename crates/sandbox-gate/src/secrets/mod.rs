//! Secrets that stay outside. For their hosts alone the gate ends TLS, puts each value in its
//! placeholder's place, and puts the placeholder back wherever the answer repeats the value.

mod authority;
mod compressed;
mod escapes;
mod needles;
mod responses;
mod scrubber;
mod vault;

use sandbox_domain::network::refusals::Refusal;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::dialing::{PATIENCE, failed};
use crate::http::{self, Site, Version};
use crate::io::Io;
pub use authority::Authority;
pub use responses::{Body, copy_scrubbed, scrub_response};
pub use scrubber::Scrubber;
pub use vault::Vault;

const HTTP_2: &[u8] = b"h2";
const HTTP_1: &[u8] = b"http/1.1";

/// The server is verified first, and the client then gets the version of HTTP that the server chose.
pub async fn intercept(
    site: Site,
    inside: Io,
    outside: Io,
    offered: &[Vec<u8>],
) -> Result<(), Refusal> {
    let secure = async {
        let protocols = offered
            .iter()
            .filter(|protocol| [HTTP_2, HTTP_1].contains(&&protocol[..]))
            .cloned()
            .collect();
        let outside = site.shared.now().way.secure(outside, site.name.as_str(), protocols).await?;
        let protocol = outside.get_ref().1.alpn_protocol().map(Vec::from);
        let version = if protocol.as_deref() == Some(HTTP_2) { Version::Two } else { Version::One };
        let config = site.shared.authority.server_for(&site.name, protocol).map_err(failed)?;
        let inside = TlsAcceptor::from(config).accept(inside).await.map_err(|error| {
            failed(format_args!("the program did not take the gate's certificate, whose root is in $SSL_CERT_FILE: {error}"))
        })?;
        Ok((version, inside, outside))
    };
    let (version, inside, outside) = timeout(PATIENCE, secure)
        .await
        .unwrap_or_else(|_| Err(failed("TLS did not begin in 30 s")))?;
    http::serve(site, version, Io::new(inside), Io::new(outside)).await
}
