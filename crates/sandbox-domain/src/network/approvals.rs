//! Which refused hosts are offered to the user, and the hosts that the user has allowed for every agent.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::hostnames::HostName;
use super::log::Connection;
use super::policy::Policy;
use super::refusals::Refusal;
use super::rule_set::RuleSet;
use super::rules::{HTTPS, Rule};
use crate::state::versioned;
use crate::{Error, ErrorKind, Result};

const FORMAT: u32 = 1;
/// The names below these lead to the user's own network, or to a cloud's services.
const PRIVATE_SUFFIXES: [&str; 6] =
    ["arpa", "internal", "lan", "local", "localdomain", "localhost"];

/// The rules that hold for all of the user's agent tasks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Approvals {
    pub allow: RuleSet<Rule>,
}

impl Approvals {
    pub fn file(state_dir: &Path) -> PathBuf {
        state_dir.join("agents/approved.json")
    }

    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(FORMAT, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let what = "the list of approved hosts";
        versioned::decode(FORMAT, what, bytes)?.ok_or_else(|| {
            let hint = "correct or delete agents/approved.json in `state_dir`";
            Error::new(ErrorKind::Corrupt, format!("{what} is damaged"), hint)
        })
    }
}

/// A rule for each host that `log` refused for want of one, and that `policy` still would. The oldest come first.
pub fn pending(log: &[Connection], policy: &Policy) -> Vec<Rule> {
    let no_rule = Some(Refusal::NoRule.to_string());
    let rule_for = |entry: &Connection| {
        let (name, port): (HostName, _) = (entry.host.parse().ok()?, entry.port.unwrap_or(HTTPS));
        let (_, suffix) = name.as_str().rsplit_once('.')?;
        let refusal = match entry.port {
            Some(port) => policy.decide(&name, port).err(),
            None => policy.ports(&name).err(),
        };
        let is_offered = refusal == Some(Refusal::NoRule) && !PRIVATE_SUFFIXES.contains(&suffix);
        is_offered.then(|| Rule::for_one(&name, port))
    };
    let mut seen = BTreeSet::new();
    let refused = log.iter().filter(|entry| entry.reason == no_rule);
    refused.filter_map(rule_for).filter(|rule| seen.insert(rule.clone())).collect()
}
