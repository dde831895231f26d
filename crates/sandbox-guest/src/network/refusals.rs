//! What was refused lately, for the results of commands.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};

use sandbox_protocol::Finding;
use sandbox_protocol::gate::GateReply;

/// So many refusals are kept. The log on the host has the others.
const MAX_KEPT: usize = 8;

#[derive(Default)]
pub struct Refusals {
    /// The latest refusals, each with its number. The same one twice is kept once.
    kept: RefCell<VecDeque<(u64, Finding)>>,
    count: Cell<u64>,
    /// Those from this number on have been in no command's result.
    first_unreported: Cell<u64>,
    reported_ports: RefCell<BTreeSet<u16>>,
}

impl Refusals {
    /// Records a refused lookup or connection. With no `answer`, there was no gate to give one.
    pub fn note(&self, host: &str, port: Option<u16>, answer: Option<GateReply>) {
        let reason = match answer {
            Some(GateReply::Refused { reason }) => reason,
            _ => serde_json::Value::Null,
        };
        self.keep(Finding::Refused { host: host.into(), port, reason });
    }

    /// Records, once for each port, that the guest cannot listen on it.
    pub fn note_port(&self, port: u16, error: &std::io::Error) {
        if self.reported_ports.borrow_mut().insert(port) {
            let what = format!(
                "port {port} of the allowed hosts, which a server in the sandbox may have taken: {error}"
            );
            self.keep(Finding::PortSkipped { what });
        }
    }

    pub fn keep(&self, finding: Finding) {
        let mut kept = self.kept.borrow_mut();
        kept.retain(|(_, other)| *other != finding);
        if kept.len() == MAX_KEPT {
            kept.pop_front();
        }
        kept.push_back((self.count.replace(self.count.get() + 1), finding));
    }

    /// The number of the next refusal, to give to [`since`](Self::since) when the command ends.
    pub fn mark(&self) -> u64 {
        self.count.get()
    }

    /// The refusals that came while a command ran, and those that came while none did.
    pub fn since(&self, mark: u64) -> Vec<Finding> {
        let first = mark.min(self.first_unreported.replace(self.count.get()));
        let kept = self.kept.borrow();
        let recent = kept.iter().filter(|(number, _)| *number >= first);
        recent.map(|(_, finding)| finding.clone()).collect()
    }
}
