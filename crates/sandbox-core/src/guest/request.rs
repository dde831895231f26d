//! Requests to a guest that have one reply.

use std::time::Duration;

use sandbox_domain::Result;
use sandbox_domain::ports::Engine;
use sandbox_protocol::{Link, LinkError, Reply, Request, VERSION, Welcome};
use tokio::time::timeout;
use tokio_util::compat::FuturesAsyncReadCompatExt;

pub const GREETING_TIMEOUT: Duration = Duration::from_secs(12);

pub async fn ask(link: &Link, request: &Request) -> Result<Reply, LinkError> {
    ask_within(link, request, GREETING_TIMEOUT).await
}

/// Sends a request that has one reply, and waits this long for that.
pub async fn ask_within(
    link: &Link,
    request: &Request,
    limit: Duration,
) -> Result<Reply, LinkError> {
    let exchange = async {
        let mut channel = link.open(request.share()).await;
        channel.sender.message(request).await?;
        channel.receiver.message().await
    };
    timeout(limit, exchange).await.unwrap_or(Err(LinkError::Silent))
}

/// Asks a running sandbox one question, on a stream of its own and with no greeting. `None` on any failure.
pub async fn query(
    engine: &dyn Engine,
    id: &str,
    request: &Request,
    limit: Duration,
) -> Option<Reply> {
    let exchange = async {
        let link = Link::client(engine.connect(id).await.ok()?.compat());
        let reply = ask(&link, request).await.ok();
        link.close();
        reply
    };
    timeout(limit, exchange).await.ok()?
}

/// Says hello to the guest, which answers with its boot and its version.
pub async fn greet(link: &Link, owner: bool) -> Result<Welcome, LinkError> {
    match ask(link, &Request::Hello { version: VERSION, owner }).await? {
        Reply::Welcome(welcome) if welcome.boot.len() <= 64 => Ok(welcome),
        _ => Err(LinkError::Violation("a wrong answer to the greeting".into())),
    }
}
