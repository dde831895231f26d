//! What is in force, for every connection to look at.

use std::sync::Arc;

use sandbox_domain::network::gate_config::GateConfig;
use sandbox_domain::network::policy::Policy;
use tokio::sync::{Semaphore, watch};

use crate::logbook::Logbook;
use crate::secrets::{Authority, Vault};
use crate::way_out::Way;

/// Each takes a thread.
const LOOKUPS_AT_ONCE: usize = 32;

#[derive(Clone, Default)]
pub struct Standing {
    /// The seed and the revision of the stored rules.
    pub edition: (String, u64),
    pub policy: Policy,
    pub vault: Vault,
    pub way: Arc<Way>,
}

pub struct Shared {
    pub standing: watch::Sender<Arc<Standing>>,
    pub authority: Authority,
    pub logbook: Logbook,
    pub lookups: Arc<Semaphore>,
}

impl Shared {
    pub fn new(dir: Option<&std::path::Path>) -> Self {
        Self {
            standing: watch::Sender::default(),
            authority: Authority::new(dir),
            logbook: Logbook::new(dir),
            lookups: Arc::new(Semaphore::new(LOOKUPS_AT_ONCE)),
        }
    }

    pub fn now(&self) -> Arc<Standing> {
        self.standing.borrow().clone()
    }

    /// Rules older than those in force come from a call that has been overtaken, and are passed over.
    pub fn take(&self, orders: GateConfig) {
        let GateConfig { access, values, way_out } = orders;
        let mut next = Standing::clone(&self.now());
        let is_newer = access.seed != next.edition.0 || access.revision > next.edition.1;
        if is_newer {
            (next.edition, next.policy) = ((access.seed.clone(), access.revision), access.present);
        }
        next.vault.update(&next.policy, &access.seed, values);
        if let Some(way_out) = way_out.filter(|way_out| *way_out != next.way.settings) {
            next.way = Arc::new(Way::new(way_out));
        }
        // Only new rules are worth waking every connection for.
        self.standing.send_if_modified(|standing| {
            *standing = Arc::new(next);
            is_newer
        });
    }
}
