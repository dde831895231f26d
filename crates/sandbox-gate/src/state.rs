//! The state that all of a gate's connections share.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::network::gate_config::GateConfig;
use sandbox_domain::network::hostnames::HostName;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::refusals::Refusal;
use sandbox_protocol::{Finding, Link, Reply, Request, Share};
use tokio::sync::{Semaphore, watch};
use tracing::info;

use crate::connection_log::ConnectionLog;
use crate::outbound::Outbound;
use crate::secrets::{Authority, Commands, Vault};

/// The limit on lookups at once, each of which takes a thread.
const MAX_LOOKUPS: usize = 32;
const NOTE_TIMEOUT: Duration = Duration::from_secs(2);

/// The rules, secrets and proxy settings that are in force.
#[derive(Clone, Default)]
pub struct ActiveConfig {
    /// The seed and the revision of the stored rules.
    pub rules_version: (String, u64),
    pub policy: Policy,
    pub vault: Vault,
    pub commands: Commands,
    pub outbound: Arc<Outbound>,
}

pub struct Shared {
    pub configs: watch::Sender<Arc<ActiveConfig>>,
    pub authority: Authority,
    pub log: ConnectionLog,
    pub lookups: Arc<Semaphore>,
    /// The link to the guest.
    pub link: watch::Sender<Option<Link>>,
}

impl Shared {
    pub fn new(dir: Option<&std::path::Path>) -> Self {
        Self {
            configs: watch::Sender::default(),
            authority: Authority::new(dir),
            log: ConnectionLog::new(dir),
            lookups: Arc::new(Semaphore::new(MAX_LOOKUPS)),
            link: watch::Sender::default(),
        }
    }

    pub fn config(&self) -> Arc<ActiveConfig> {
        self.configs.borrow().clone()
    }

    /// Changes the secrets' values, and wakes no connection.
    pub fn change_vault(&self, change: impl FnOnce(&mut Vault, &Policy, &str)) {
        self.configs.send_if_modified(|active| {
            let ActiveConfig { vault, policy, rules_version, .. } = Arc::make_mut(active);
            change(vault, policy, &rules_version.0);
            false
        });
    }

    /// Gets the secret a new value from its command, if it has one and that is due.
    pub async fn renew(&self, name: &str) -> sandbox_domain::Result<()> {
        let commands = self.config().commands.clone();
        let store = |value| {
            self.change_vault(|vault, policy, seed| {
                vault.update(policy, seed, [(name.into(), value)].into())
            });
        };
        commands.renew(name, store).await
    }

    /// Has the guest report this with its commands' results, for a connection that goes on.
    pub async fn note(&self, host: &HostName, port: u16, refusal: &Refusal) {
        let Some(link) = self.link.borrow().clone() else { return };
        let reason = serde_json::to_value(refusal).unwrap_or_default();
        let finding = Finding::Refused { host: host.to_string(), port: Some(port), reason };
        let send = async {
            let mut channel = link.open(Share::Greetings).await;
            channel.sender.message(&Request::Note { finding }).await?;
            channel.receiver.message::<Reply>().await
        };
        // A guest that does not take it costs only its own commands the notice.
        let _ = tokio::time::timeout(NOTE_TIMEOUT, send).await;
    }

    /// Puts `config` in force. Rules older than the present ones come from a call that was overtaken, and are ignored.
    pub fn configure(&self, config: GateConfig) {
        let GateConfig { access, values, commands, environment, proxy } = config;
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
        next.commands.update(&next.policy, commands, environment, &values);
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
