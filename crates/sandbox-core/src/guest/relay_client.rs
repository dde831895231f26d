//! Reaching a guest through the task's relay, without asking the engine anything.

use std::time::Duration;

use sandbox_domain::lifecycle::drift::DriftVerdict;
use sandbox_protocol::Link;
use tokio_util::compat::FuturesAsyncReadCompatExt;

use super::attachment::Attachment;
use super::request::greet;
use crate::context::Context;
use crate::ports::SandboxAddress;
use crate::state::records;

/// How long to wait for a guest before asking the engine, since the sandbox may be paused.
pub const QUICK_ANSWER_TIMEOUT: Duration = Duration::from_millis(750);

/// Attaches through the relay. `None` unless all is as it was last seen: anything else needs a full opening.
pub async fn through_relay(context: &Context) -> Option<Attachment> {
    let attach = async {
        // Only the engine knows whether the image's tag has moved.
        let relay = context.relay.as_ref().filter(|_| !context.call.recreate)?;
        let (SandboxAddress { id, record }, stream) = relay.connect().await?;
        let seen = records::load_state(context).ok()?.seen?;
        if context.drift_check(false).judge(&record.metadata) != Ok(DriftVerdict::Keep) {
            return None;
        }
        let link = Link::client(stream.compat());
        let welcome = greet(&link, false).await.ok()?;
        let is_as_seen = record.boot.as_ref() == Some(&welcome.boot)
            && (&seen.boot, seen.repairs) == (&welcome.boot, welcome.repairs);
        is_as_seen.then(|| Attachment::new(link, id, record, seen, &welcome))
    };
    tokio::time::timeout(QUICK_ANSWER_TIMEOUT, attach).await.ok()?
}
