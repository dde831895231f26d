//! A call's own settings for the network.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::addresses::Subnet;
use super::hostnames::Pattern;
use super::policy::Policy;
use super::request_rules::RequestRule;
use super::rule_set::RuleSet;
use super::rules::{Rule, SecretUse};
use super::secret_commands::SecretCommand;
use crate::Result;

/// What a call says of the network. `None` is a setting that it leaves out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RequestedRules {
    pub allow: Option<RuleSet<Rule>>,
    pub deny: Option<RuleSet<Pattern>>,
    pub allow_private: Option<BTreeSet<Subnet>>,
    pub secrets: Option<BTreeSet<SecretUse>>,
    pub allow_requests: Option<BTreeSet<RequestRule>>,
    pub secret_commands: Option<BTreeSet<SecretCommand>>,
    /// Whether it gives `network = "off"`, and neither `allow` nor `secrets`.
    pub offline: bool,
    /// Those of these rules that its settings file gives.
    pub from_file: Option<FileRules>,
    /// For a call that starts an agent, which adds to the task's rules and never meets drift in them.
    pub of_agent: Option<Box<AgentRules>>,
}

/// The rule that a task gets for the open network, where that can only be had through the gate.
pub fn public() -> Option<RuleSet<Rule>> {
    "public".parse().ok().map(|rule| [rule].into())
}

/// What the start of an agent adds to a task's rules.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AgentRules {
    pub agent: String,
    /// Those of its entry. They take the place of those that its last start gave.
    pub own: Policy,
    /// Those that the user gave for this start. They stay.
    pub given: Policy,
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
    /// written it since. Its absence then takes nothing away, and no edit lifts a restriction.
    pub fn still_given(&self, found: Option<Policy>, call_uses_it: bool) -> Policy {
        match found {
            found if call_uses_it => found.unwrap_or_default(),
            Some(found) => {
                let Policy { deny, allow_requests, .. } = self.rules.clone();
                Policy { deny, allow_requests, ..found }
            }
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
            allow_requests: self.allow_requests.clone().filter(|_| is_from_it("allow_requests")),
            secret_commands: self.secret_commands.clone().filter(|_| is_from_it("secret_commands")),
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
        let all = self.with_additions(&Policy::default());
        let keys = [
            ("allow", self.allow.is_some() || !all.allow.is_empty()),
            ("secrets", !all.secrets.is_empty()),
            ("deny", !all.deny.is_empty()),
            ("allow_requests", !all.allow_requests.is_empty()),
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
            allow_requests: self.allow_requests.clone().unwrap_or(policy.allow_requests),
            secret_commands: self.secret_commands.clone().unwrap_or(policy.secret_commands),
        }
    }

    /// As [`over`](Self::over). The start of an agent instead adds all that it has.
    pub fn with_additions(&self, policy: &Policy) -> Policy {
        let Some(of_agent) = &self.of_agent else { return self.over(policy) };
        let mut policy = policy.clone();
        for more in [self.over(&Policy::default()), of_agent.given.clone(), of_agent.own.clone()] {
            policy.add_or_replace(more);
        }
        policy
    }

    /// Refuses an entry that would have no effect beside the task's `current` rules.
    /// A settings file serves many tasks, so its entries may be for hosts and secrets that only others have.
    pub fn check_all_apply(&self, current: &Policy) -> Result<()> {
        let mut given = self.with_additions(&Policy::default());
        if let Some(FileRules { rules, .. }) = &self.from_file {
            let mut exempt = rules.clone();
            if rules.allows_anything() && given.shared_with(rules) == given {
                exempt.allow_requests.clear();
            }
            given = given.without(&exempt);
        }
        self.with_additions(current).check_all_apply(&given.without(current))
    }
}
