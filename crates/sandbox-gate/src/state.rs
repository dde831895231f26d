//! The state that all of a gate's connections share.

use std::sync::Arc;

use sandbox_domain::network::gate_config::GateConfig;
use sandbox_domain::network::policy::Policy;
use tokio::sync::{Semaphore, watch};
use tracing::info;

use crate::connection_log::ConnectionLog;
use crate::outbound::Outbound;
use crate::secrets::{Authority, Vault};

/// The limit on lookups at once, each of which takes a thread.
const MAX_LOOKUPS: usize = 32;

/// The rules, secrets and proxy settings that are in force.
#[derive(Clone, Default)]
pub struct ActiveConfig {
    /// The seed and the revision of the stored rules.
    pub rules_version: (String, u64),
    pub policy: Policy,
    pub vault: Vault,
    pub outbound: Arc<Outbound>,
}

pub struct Shared {
    pub configs: watch::Sender<Arc<ActiveConfig>>,
    pub authority: Authority,
    pub log: ConnectionLog,
    pub lookups: Arc<Semaphore>,
}

impl Shared {
    pub fn new(dir: Option<&std::path::Path>) -> Self {
        Self {
            configs: watch::Sender::default(),
            authority: Authority::new(dir),
            log: ConnectionLog::new(dir),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
        }
    }

    pub fn config(&self) -> Arc<ActiveConfig> {
        self.configs.borrow().clone()
    }

    /// Puts `config` in force. Rules older than the present ones come from a call that was overtaken, and are ignored.
    pub fn configure(&self, config: GateConfig) {
        let GateConfig { access, values, proxy } = config;
        let mut next = ActiveConfig::clone(&self.config());
        let is_newer =
            access.seed != next.rules_version.0 || access.revision > next.rules_version.1;
        if is_newer {
            (next.rules_version, next.policy) =
                ((access.seed.clone(), access.revision), access.current);
            info!(
                revision = access.revision,
                allow = next.policy.allow.len(),
                deny = next.policy.deny.len(),
                allow_private = next.policy.allow_private.len(),
                secrets = next.policy.secrets.len(),
                "the gate has new rules"
            );
        }
        next.vault.update(&next.policy, &access.seed, values);
        if let Some(proxy) = proxy.filter(|proxy| *proxy != next.outbound.settings) {
            // A proxy's address may hold a password.
            info!("the gate has new proxy or certificate settings");
            next.outbound = Arc::new(Outbound::new(proxy));
        }
        // Only new rules are worth waking every connection for.
        self.configs.send_if_modified(|active| {
            *active = Arc::new(next);
            is_newer
        });
    }
}
