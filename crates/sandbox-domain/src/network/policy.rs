//! All of a task's rules, and what they say of one connection.

use core::net::IpAddr;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::addresses::{self, Subnet};
use super::hostnames::{HostName, Pattern};
use super::refusals::Refusal;
use super::request_rules::{self, HttpRequest, RequestRule};
use super::rule_set::RuleSet;
use super::rules::{HTTP, HTTPS, Redirect, Rule, SecretUse};
use super::secret_commands::SecretCommand;
use crate::{Error, ErrorKind, Result};

/// The most rules of all kinds together. Each call reads them.
pub const MAX_RULES: usize = 4096;

/// The network settings of a task.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub allow: RuleSet<Rule>,
    pub deny: RuleSet<Pattern>,
    pub allow_private: BTreeSet<Subnet>,
    pub secrets: BTreeSet<SecretUse>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub allow_requests: BTreeSet<RequestRule>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub secret_commands: BTreeSet<SecretCommand>,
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

impl Route {
    pub fn is_plain_http(&self) -> bool {
        matches!(self, Self::Redirected(target) if target.is_plain_http)
    }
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
        if self.narrows(name) && ![HTTP, HTTPS].contains(&port) {
            return Err(Refusal::Unreadable);
        }
        Ok(Permit { rule, route })
    }

    /// Whether only some requests may go to `name`.
    pub fn narrows(&self, name: &HostName) -> bool {
        self.allow_requests.iter().any(|rule| rule.host.matches(name))
    }

    /// Permits or refuses a request to a host that is allowed. It gives the rule, unless none was needed.
    pub fn decide_request(
        &self,
        name: &HostName,
        request: &HttpRequest<'_>,
    ) -> Result<Option<&RequestRule>, Refusal> {
        if !self.narrows(name) {
            return Ok(None);
        }
        let rule = request_rules::matching(&self.allow_requests, name, request);
        rule.map(Some).ok_or_else(|| Refusal::of_request(request))
    }

    /// Whether the gate reads the requests of a connection that goes by `route`. On port 443 it must then end TLS.
    pub fn reads_requests(&self, name: &HostName, port: u16, route: &Route) -> bool {
        let ends_tls = || {
            self.secrets_for(name, port).next().is_some()
                || self.narrows(name)
                || route.is_plain_http()
        };
        port == HTTP || (port == HTTPS && ends_tls())
    }

    /// Whether the sandbox must trust the task's own authority.
    pub fn needs_authority(&self) -> bool {
        !self.secrets.is_empty() || !self.allow_requests.is_empty() || self.leads_to_plain_http()
    }

    /// Whether it has anything that format 1 of the rules lacks, and that a gate of that time would ignore.
    pub fn exceeds_format_1(&self) -> bool {
        !self.allow_requests.is_empty()
            || !self.secret_commands.is_empty()
            || self.leads_to_plain_http()
    }

    fn leads_to_plain_http(&self) -> bool {
        self.allow.iter().any(|rule| matches!(rule, Rule::Redirected(.., to) if to.is_plain_http))
    }

    /// The commands of the secrets that it has.
    pub fn commands_in_use(&self) -> impl Iterator<Item = &SecretCommand> {
        self.secret_commands.iter().filter(|command| !self.passes_variable(command.name.as_str()))
    }

    /// Refuses those of the `given` entries that have no effect here. A misspelt host would leave the real one wide open.
    pub fn check_all_apply(&self, given: &Self) -> Result<()> {
        let is_allowed = |host: &Pattern| {
            let (Pattern::Exactly(name) | Pattern::Below(name)) = host;
            let of_secrets = self.secrets.iter().flat_map(|secret| &secret.hosts);
            let mut patterns = self.allow.iter().filter_map(Rule::pattern).chain(of_secrets);
            self.allow.contains(&Rule::Public)
                || patterns.any(|allowed| {
                    let (Pattern::Exactly(own) | Pattern::Below(own)) = allowed;
                    allowed == host || allowed.matches(name) || host.matches(own)
                })
        };
        if let Some(rule) = given.allow_requests.iter().find(|rule| !is_allowed(&rule.host)) {
            let message =
                format!("the rule \"{rule}\" narrows {}, which is not allowed", rule.host);
            return Err(Error::invalid(message, "correct the host, or allow it with {set allow}"));
        }
        let mut names = given.secret_commands.iter().map(|command| command.name.as_str());
        if let Some(name) = names.find(|name| self.passes_variable(name)) {
            let message = format!("{name} has a command, but is no secret");
            return Err(Error::invalid(message, format!("add {{set secrets={name}@HOST}}")));
        }
        Ok(())
    }

    /// Adds the rules of `more`. Its command for a secret takes the place of any other.
    pub fn add(&mut self, more: Self) {
        self.allow.add(more.allow);
        self.deny.add(more.deny);
        self.allow_private.extend(more.allow_private);
        self.secrets.extend(more.secrets);
        self.allow_requests.extend(more.allow_requests);
        self.secret_commands
            .retain(|old| more.secret_commands.iter().all(|new| new.name != old.name));
        self.secret_commands.extend(more.secret_commands);
    }

    /// As [`add`](Self::add), and a port that `more` leads somewhere no longer leads anywhere else.
    pub fn add_or_replace(&mut self, more: Self) {
        let is_replaced = |rule: &&Rule| matches!(rule, Rule::Redirected(host, port, _) if more.redirect_of(host, *port).is_some());
        self.allow = &self.allow - &self.allow.iter().filter(is_replaced).cloned().collect();
        self.add(more);
    }

    /// Where a rule leads this very host and port.
    pub fn redirect_of(&self, host: &Pattern, port: u16) -> Option<&Redirect> {
        self.allow.iter().find_map(|rule| match rule {
            Rule::Redirected(own, at, target) if (own, *at) == (host, port) => Some(target),
            _ => None,
        })
    }

    /// Its rules that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        Self {
            allow: &self.allow - &other.allow,
            deny: &self.deny - &other.deny,
            allow_private: &self.allow_private - &other.allow_private,
            secrets: &self.secrets - &other.secrets,
            allow_requests: &self.allow_requests - &other.allow_requests,
            secret_commands: &self.secret_commands - &other.secret_commands,
        }
    }

    /// The rules that both have.
    pub fn shared_with(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    /// The ports on which `name` is allowed, or the refusal if there is none.
    pub fn ports(&self, name: &HostName) -> Result<BTreeSet<u16>, Refusal> {
        let named = self.allow.iter().flat_map(|rule| rule.ports_for(name)).copied();
        let ports: BTreeSet<u16> =
            named.chain(self.secrets_for(name, HTTPS).map(|_| HTTPS)).collect();
        let usual = [HTTPS, HTTP].into_iter().find(|port| ports.contains(port));
        self.decide(name, usual.or(ports.first().copied()).unwrap_or(HTTPS)).map(|_| ports)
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

    /// How many rules it has. A secret counts once for each of its hosts.
    pub fn count(&self) -> usize {
        let hosts: usize = self.secrets.iter().map(|secret| secret.hosts.len()).sum();
        let others =
            self.allow_private.len() + self.allow_requests.len() + self.secret_commands.len();
        self.allow.len() + self.deny.len() + hosts + others
    }

    /// Refuses rules that contradict each other, are too many, or are open to anyone's host.
    pub fn validate(&self) -> Result<()> {
        if self.count() > MAX_RULES {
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
        let mut names = BTreeSet::new();
        if let Some(second) = self.secret_commands.iter().find(|it| !names.insert(&it.name)) {
            let message = format!("the secret {} has two commands", second.name.as_str());
            return Err(Error::invalid(message, "keep one of them"));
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

    /// Each setting, with its entries as a user writes them.
    pub fn entries(&self) -> [(&'static str, Vec<String>); 6] {
        fn texts(set: &BTreeSet<impl ToString>) -> Vec<String> {
            set.iter().map(ToString::to_string).collect()
        }
        [
            ("allow", texts(&self.allow)),
            ("deny", texts(&self.deny)),
            ("allow_private", texts(&self.allow_private)),
            ("secrets", texts(&self.secrets)),
            ("allow_requests", texts(&self.allow_requests)),
            ("secret_commands", texts(&self.secret_commands)),
        ]
    }
}
