//! What the guest knows of its gate, and of the names that it has answered for.

use std::cell::{OnceCell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use sandbox_protocol::gate::MAX_CONNECTIONS;
use sandbox_protocol::{Boot, Exec, Link};
use tokio::net::UdpSocket;
use tokio::sync::{Notify, Semaphore};

use super::clients::Clients;
use super::interface::Interface;
use super::listeners::NameListeners;
use super::refusals::Refusals;
use super::trust::Trust;
use crate::resources::rlimits;

pub struct Network {
    /// The link to the gate that connected last.
    pub(super) link: RefCell<Option<Link>>,
    pub(super) replaced: Notify,
    pub(super) name_server: OnceCell<Rc<UdpSocket>>,
    pub(super) placeholders: RefCell<Vec<(String, String)>>,
    pub(super) trust: RefCell<Option<Trust>>,
    pub(super) listeners: NameListeners,
    pub interface: Interface,
    /// The names of the task's other services, and of `extra_hosts`.
    pub(super) hosts: RefCell<Vec<(String, IpAddr)>>,
    pub(super) is_offline: bool,
    pub(super) is_build_step: bool,
    pub(super) clients: Clients,
    pub(super) connections: Arc<Semaphore>,
    pub refusals: Refusals,
}

impl Network {
    pub fn new(boot: &Boot) -> Self {
        Self {
            link: RefCell::default(),
            replaced: Notify::new(),
            name_server: OnceCell::new(),
            placeholders: RefCell::default(),
            trust: RefCell::default(),
            listeners: NameListeners::default(),
            interface: Interface::default(),
            hosts: RefCell::default(),
            is_offline: boot.offline,
            is_build_step: boot.is_build_step,
            clients: Clients::default(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS.min(rlimits::max_connections()))),
            refusals: Refusals::default(),
        }
    }

    pub(super) fn gate(&self) -> Option<Link> {
        self.link.borrow().clone().filter(|link| link.failure().is_none())
    }

    /// Adds the variables for trust beneath the call's own, and the secrets' placeholders beneath the command's.
    pub fn add_variables(&self, exec: &mut Exec) {
        if let Some(trust) = &*self.trust.borrow() {
            trust.restore();
            for (name, value) in exec.env.0.iter_mut().chain(&mut exec.overrides.0) {
                trust.merge_into(name, value, exec.cwd.as_ref());
            }
            exec.env.0.splice(..0, trust.variables.iter().cloned());
        }
        exec.overrides.0.splice(..0, self.placeholders.borrow().iter().cloned());
    }
}
