//! A call's own settings for the network.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::addresses::Subnet;
use super::hostnames::Pattern;
use super::policy::Policy;
use super::rules::{Rule, SecretUse};

/// What a call says of the network. `None` is a setting that it leaves out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RequestedRules {
    pub allow: Option<BTreeSet<Rule>>,
    pub deny: Option<BTreeSet<Pattern>>,
    pub allow_private: Option<BTreeSet<Subnet>>,
    pub secrets: Option<BTreeSet<SecretUse>>,
    /// Whether it gives `network = "off"`, and neither `allow` nor `secrets`.
    pub offline: bool,
    /// Those of these rules that its settings file gives.
    pub from_file: Option<FileRules>,
}

/// Rules that came from a settings file. Each goes when the file no longer has it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileRules {
    pub path: PathBuf,
    pub rules: Policy,
}

impl FileRules {
    /// What counts as being in the file now. `found` is `None` if it is gone.
    ///
    /// If the call does not use that file, it may have been a temporary one, or a sandbox may have
    /// written it since. Its absence then takes nothing away, and no edit lifts a `deny`.
    pub fn still_given(&self, found: Option<Policy>, call_uses_it: bool) -> Policy {
        match found {
            found if call_uses_it => found.unwrap_or_default(),
            Some(found) => Policy { deny: self.rules.deny.clone(), ..found },
            None => self.rules.clone(),
        }
    }
}

impl RequestedRules {
    /// Notes that the settings with these keys were read from the file at `path`.
    pub fn with_file_rules(self, path: PathBuf, is_from_it: impl Fn(&str) -> bool) -> Self {
        let given = Self {
            allow: self.allow.clone().filter(|_| is_from_it("allow")),
            deny: self.deny.clone().filter(|_| is_from_it("deny")),
            allow_private: self.allow_private.clone().filter(|_| is_from_it("allow_private")),
            secrets: self.secrets.clone().filter(|_| is_from_it("secrets")),
            ..Self::default()
        };
        let rules = given.over(&Policy::default());
        Self {
            from_file: (rules != Policy::default()).then_some(FileRules { path, rules }),
            ..self
        }
    }

    /// The first of its settings that means nothing without the gate.
    pub fn needs_the_gate(&self) -> Option<&'static str> {
        let keys = [
            ("allow", self.allow.is_some()),
            ("secrets", self.secrets.as_ref().is_some_and(|secrets| !secrets.is_empty())),
            ("deny", self.deny.as_ref().is_some_and(|deny| !deny.is_empty())),
        ];
        keys.into_iter().find(|(_, is_given)| *is_given).map(|(key, _)| key)
    }

    /// Whether it gives `allow` or a secret.
    pub fn opens(&self) -> bool {
        matches!(self.needs_the_gate(), Some("allow" | "secrets"))
    }

    /// Lays these settings over `policy`: each that is given replaces the policy's own.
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
