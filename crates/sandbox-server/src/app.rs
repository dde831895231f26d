//! What every route can use.

use std::sync::Arc;

use axum::routing::MethodRouter;
use sandbox::internal::serve::Backend;

use crate::keys::Keys;
use crate::limits::Limits;

/// The version of E2B's program in a sandbox that this server behaves as. Clients choose their features by it.
pub const ENVD_VERSION: &str = "0.6.4";

pub struct App {
    pub backend: Arc<Backend>,
    pub keys: Keys,
    pub limits: Limits,
    /// What the names of the sandboxes' ports end in. It may have a port of its own.
    pub domain: String,
    /// Whether it ends TLS itself.
    pub has_tls: bool,
    /// Whether a proxy's `X-Forwarded-Proto` is believed.
    pub is_behind_proxy: bool,
}

/// Paths, each with its handlers. They are data, so that a test can walk them.
pub type Routes = Vec<(&'static str, MethodRouter<Arc<App>>)>;

/// Milliseconds since 1970, as E2B writes a time.
pub fn time(millis: u64) -> String {
    let time = i64::try_from(millis).ok().and_then(|it| jiff::Timestamp::from_millisecond(it).ok());
    time.unwrap_or(jiff::Timestamp::MAX).to_string()
}
