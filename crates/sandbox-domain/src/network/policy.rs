//! All of a task's rules, and what they say of one connection.

use core::net::IpAddr;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::addresses::{self, Subnet};
use super::hostnames::{HostName, Pattern};
use super::refusals::Refusal;
use super::rules::{HTTPS, Redirect, Rule, SecretUse};
use crate::{Error, ErrorKind, Result};

/// The most rules of all kinds together. Each call sends them to the gate.
pub const MAX_RULES: usize = 4096;

/// The four network settings of a task.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub allow: BTreeSet<Rule>,
    pub deny: BTreeSet<Pattern>,
    pub allow_private: BTreeSet<Subnet>,
    pub secrets: BTreeSet<SecretUse>,
}

/// Permission for one connection.
#[derive(Debug, Clone, PartialEq)]
pub struct Permit {
    /// The rule or the secret that gives it.
    pub rule: String,
    pub route: Route,
}

/// Where a permitted connection goes.
#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    /// To the name's own addresses, as far as [`Policy::admits_address`] them.
    Resolved,
    /// As `Resolved`, for a name that only the rule `public` allows. The gate checks its addresses even if a proxy will resolve it.
    PublicOnly,
    /// To where the user said, whatever address that is.
    Redirected(Redirect),
}

impl Policy {
    /// Whether it lets anything out.
    pub fn allows_anything(&self) -> bool {
        !self.allow.is_empty() || !self.secrets.is_empty()
    }

    /// Permits or refuses a connection. `deny` beats all; then the narrowest rule decides, and of two as narrow, a redirect wins.
    pub fn decide(&self, name: &HostName, port: u16) -> Result<Permit, Refusal> {
        if let Some(pattern) = self.deny.iter().find(|pattern| pattern.matches(name)) {
            return Err(Refusal::Denied(pattern.to_string()));
        }
        let fitting = self.allow.iter().filter(|rule| rule.ports_for(name).contains(&port));
        let rule = fitting.max_by_key(|rule| {
            (rule.pattern().map(Pattern::narrowness), matches!(rule, Rule::Redirected(..)))
        });
        let (rule, route) = match (rule, self.secrets_for(name, port).next()) {
            (None | Some(Rule::Public), Some(secret)) => (secret.to_string(), Route::Resolved),
            (None, None) => return Err(Refusal::NoRule),
            (Some(rule @ Rule::Public), None) => (rule.to_string(), Route::PublicOnly),
            (Some(rule @ Rule::Redirected(.., target)), _) => {
                (rule.to_string(), Route::Redirected(target.clone()))
            }
            (Some(rule), _) => (rule.to_string(), Route::Resolved),
        };
        Ok(Permit { rule, route })
    }

    /// The ports on which `name` is allowed, or the refusal if there is none.
    pub fn ports(&self, name: &HostName) -> Result<BTreeSet<u16>, Refusal> {
        let named = self.allow.iter().flat_map(|rule| rule.ports_for(name)).copied();
        let ports: BTreeSet<u16> =
            named.chain(self.secrets_for(name, HTTPS).map(|_| HTTPS)).collect();
        self.decide(name, ports.first().copied().unwrap_or(HTTPS)).map(|_| ports)
    }

    /// Whether a connection that older rules let through by `route`, to `address`, stays open under these.
    pub fn keeps_open(
        &self,
        name: &HostName,
        port: u16,
        route: &Route,
        address: Option<IpAddr>,
    ) -> bool {
        let is_redirected = |route: &Route| matches!(route, Route::Redirected(_));
        let is_same = |now: Permit| {
            now.route == *route || !(is_redirected(&now.route) || is_redirected(route))
        };
        self.decide(name, port).is_ok_and(is_same)
            && address.is_none_or(|address| self.admits_address(address))
    }

    /// Whether a command may be given the caller's value of the variable `name`. Not if it is a secret, however the call supplies it.
    pub fn passes_variable(&self, name: &str) -> bool {
        self.secrets.iter().all(|secret| secret.name.as_str() != name)
    }

    /// Whether an allowed name may resolve to `address`.
    pub fn admits_address(&self, address: IpAddr) -> bool {
        let is_opened = |subnet: &Subnet| subnet.contains(addresses::canonical(address));
        addresses::is_public(address) || self.allow_private.iter().any(is_opened)
    }

    /// The secrets that may be sent to this host and port.
    pub fn secrets_for<'a>(
        &'a self,
        name: &'a HostName,
        port: u16,
    ) -> impl Iterator<Item = &'a SecretUse> {
        self.secrets.iter().filter(move |secret| port == HTTPS && secret.is_for(name))
    }

    /// Refuses rules that contradict each other, are too many, or are open to anyone's host.
    pub fn validate(&self) -> Result<()> {
        let hosts: usize = self.secrets.iter().map(|secret| secret.hosts.len()).sum();
        if self.allow.len() + self.deny.len() + self.allow_private.len() + hosts > MAX_RULES {
            let message = format!("there are more than {MAX_RULES} rules");
            let hint = "use wildcards, or `public`";
            return Err(Error::new(ErrorKind::LimitExceeded, message, hint));
        }
        let of_secrets = self.secrets.iter().flat_map(|secret| &secret.hosts);
        let mut patterns = self.allow.iter().filter_map(Rule::pattern).chain(of_secrets);
        if let Some(pattern) = patterns.find(|pattern| pattern.is_public_suffix()) {
            let message = format!("\"{pattern}\" would allow a name that anyone can register");
            let hint = "name the site too, as in *.example.co.uk; the rule `public` allows every public host";
            return Err(Error::invalid(message, hint));
        }
        let mut redirected = BTreeMap::new();
        for rule in &self.allow {
            if let Rule::Redirected(pattern, port, _) = rule
                && let Some(other) = redirected.insert((pattern, port), rule)
            {
                let message =
                    format!("the rules \"{other}\" and \"{rule}\" lead one port to two places");
                return Err(Error::invalid(message, "keep one of them"));
            }
        }
        Ok(())
    }

    /// Each of the four settings, with its entries as a user writes them.
    pub fn entries(&self) -> [(&'static str, Vec<String>); 4] {
        fn texts(set: &BTreeSet<impl ToString>) -> Vec<String> {
            set.iter().map(ToString::to_string).collect()
        }
        [
            ("allow", texts(&self.allow)),
            ("deny", texts(&self.deny)),
            ("allow_private", texts(&self.allow_private)),
            ("secrets", texts(&self.secrets)),
        ]
    }
}
