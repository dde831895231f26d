//! A call's own settings for the network.

use std::collections::BTreeSet;

use super::addresses::Subnet;
use super::names::Pattern;
use super::policy::Policy;
use super::rules::{Rule, SecretUse};

/// What a call says of the network. `None` is a setting that it leaves out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Asked {
    pub allow: Option<BTreeSet<Rule>>,
    pub deny: Option<BTreeSet<Pattern>>,
    pub allow_private: Option<BTreeSet<Subnet>>,
    pub secrets: Option<BTreeSet<SecretUse>>,
    /// It gives `network = "off"`, and neither `allow` nor `secrets`.
    pub offline: bool,
}

impl Asked {
    /// The first of its settings that means nothing without the gate.
    pub fn needs_the_gate(&self) -> Option<&'static str> {
        let keys = [
            ("allow", self.allow.is_some()),
            ("secrets", self.secrets.as_ref().is_some_and(|secrets| !secrets.is_empty())),
            ("deny", self.deny.as_ref().is_some_and(|deny| !deny.is_empty())),
        ];
        keys.into_iter().find(|(_, is_given)| *is_given).map(|(key, _)| key)
    }

    pub fn opens(&self) -> bool {
        matches!(self.needs_the_gate(), Some("allow" | "secrets"))
    }

    /// `policy`, with each setting that is given here in the place of its own.
    pub fn over(&self, policy: &Policy) -> Policy {
        let mut policy = policy.clone();
        if self.offline {
            policy.allow.clear();
            policy.secrets.clear();
        }
        Policy {
            allow: self.allow.clone().unwrap_or(policy.allow),
            deny: self.deny.clone().unwrap_or(policy.deny),
            allow_private: self.allow_private.clone().unwrap_or(policy.allow_private),
            secrets: self.secrets.clone().unwrap_or(policy.secrets),
        }
    }
}
