//! The hosts that a client wants its sandbox to reach, and the rules that this leaves of the server's.
//!
//! On a cluster, a sandbox's allowed hosts are reached through the server that last ran a command in it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::network::hostnames::{Pattern, excerpt};
use crate::network::policy::Policy;
use crate::network::rules::{Rule, SecretUse};
use crate::{Error, ErrorKind, Result};

const EVERY_ADDRESS: [&str; 2] = ["0.0.0.0/0", "::/0"];

/// A client's wishes, as E2B's API has them: all is allowed that is not denied, and `allow` beats a denial.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Egress {
    pub internet: Option<bool>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
}

impl Egress {
    /// The hosts that it allows by name.
    pub fn named(&self) -> BTreeSet<Pattern> {
        self.allow.iter().filter_map(|entry| entry.parse().ok()).collect()
    }

    /// The only hosts that may be reached. `None` is all that the server allows.
    pub fn only(&self) -> Result<Option<BTreeSet<Pattern>>> {
        let is_all = |entry: &String| EVERY_ADDRESS.contains(&entry.as_str());
        let by_address = |entry: &str| {
            let message = format!("a network rule for {} is not served", excerpt(entry));
            Error::unsupported(message, "deny 0.0.0.0/0, and allow hosts by their names")
        };
        if let Some(entry) = self.deny.iter().find(|entry| !is_all(entry)) {
            return Err(by_address(entry));
        }
        let is_closed = self.internet == Some(false) || !self.deny.is_empty();
        if !is_closed || self.allow.iter().any(is_all) {
            return Ok(None);
        }
        let pattern = |entry: &String| {
            let address = entry.split('/').next().unwrap_or_default();
            if address.parse::<core::net::IpAddr>().is_ok() {
                Err(by_address(entry))
            } else {
                entry.parse()
            }
        };
        self.allow.iter().map(pattern).collect::<Result<_>>().map(Some)
    }
}

/// The hosts that both patterns match.
fn overlap(one: &Pattern, other: &Pattern) -> Option<Pattern> {
    let covers = |wide: &Pattern, narrow: &Pattern| {
        let (Pattern::Exactly(name) | Pattern::Below(name)) = narrow;
        wide == narrow || (matches!(wide, Pattern::Below(_)) && wide.matches(name))
    };
    [(one, other), (other, one)]
        .into_iter()
        .find(|(wide, narrow)| covers(wide, narrow))
        .map(|(_, narrow)| narrow.clone())
}

/// What is left of the `server`'s rules for these hosts. A host that they do not allow at all is refused.
///
/// Behind a proxy, only `public` has a name's addresses checked, so no rule for one name can stand in for it.
pub fn narrow(server: &Policy, hosts: &BTreeSet<Pattern>, has_proxy: bool) -> Result<Policy> {
    let within =
        |pattern: &Pattern| Vec::from_iter(hosts.iter().filter_map(|host| overlap(pattern, host)));
    let mut narrowed = Policy {
        deny: server.deny.clone(),
        allow_private: server.allow_private.clone(),
        ..Policy::default()
    };
    for rule in &server.allow {
        let patterns = match rule.pattern() {
            Some(pattern) => within(pattern),
            None if has_proxy => Vec::new(),
            None => hosts.iter().cloned().collect(),
        };
        narrowed.allow.extend(patterns.into_iter().map(|pattern| match rule {
            Rule::Web(_) | Rule::Public => Rule::Web(pattern),
            Rule::Port(_, port) => Rule::Port(pattern, *port),
            Rule::Redirected(_, port, target) => Rule::Redirected(pattern, *port, target.clone()),
        }));
    }
    let narrow_secret = |secret: &SecretUse| {
        let hosts: BTreeSet<_> = secret.hosts.iter().flat_map(within).collect();
        (!hosts.is_empty()).then(|| SecretUse { name: secret.name.clone(), hosts })
    };
    narrowed.secrets = server.secrets.iter().filter_map(narrow_secret).collect();
    let of_secrets = narrowed.secrets.iter().flat_map(|secret| &secret.hosts);
    let allowed: Vec<_> =
        narrowed.allow.iter().filter_map(Rule::pattern).chain(of_secrets).collect();
    let is_reached =
        |host: &Pattern| allowed.iter().any(|allowed| overlap(allowed, host).is_some());
    if let Some(host) = hosts.iter().find(|host| !is_reached(host)) {
        let hint = format!("its operator can start it with --allow {host}");
        let message = format!("the server has no rule that names {host}");
        return Err(Error::new(ErrorKind::PermissionDenied, message, hint));
    }
    let allow_requests =
        server.allow_requests.iter().filter(|rule| is_reached(&rule.host)).cloned().collect();
    let commands =
        server.secret_commands.iter().filter(|it| !narrowed.passes_variable(it.name.as_str()));
    let narrowed =
        Policy { allow_requests, secret_commands: commands.cloned().collect(), ..narrowed };
    narrowed.validate().map(|()| narrowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set<T: std::str::FromStr<Err = Error>, All>(words: &str) -> All
    where
        All: FromIterator<T>,
        for<'a> &'a All: IntoIterator<Item = &'a T>,
    {
        words.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    #[test]
    fn a_narrowed_policy_allows_only_what_both_the_server_and_the_client_do() {
        let rules =
            ["public", "a.test", "*.a.test", "x.a.test:22", "*.a.test:443=127.0.0.1:1", "b.test"];
        let wishes = ["a.test", "*.a.test", "x.a.test", "*.x.a.test", "b.test"];
        let chosen = |words: &[&str], mask: u32| {
            let kept = words.iter().enumerate().filter(|(index, _)| mask >> index & 1 == 1);
            kept.map(|(_, word)| *word).collect::<Vec<_>>().join(" ")
        };
        for (of_server, of_client) in (0..64).flat_map(|one| (0..32).map(move |other| (one, other)))
        {
            let server = Policy { allow: set(&chosen(&rules, of_server)), ..Policy::default() };
            let hosts: BTreeSet<Pattern> = set(&chosen(&wishes, of_client));
            let Ok(narrowed) = narrow(&server, &hosts, false) else { continue };
            for name in ["a.test", "x.a.test", "y.x.a.test", "y.a.test", "b.test", "c.test"] {
                let name = name.parse().unwrap();
                let is_wanted = hosts.iter().any(|host| host.matches(&name));
                for port in [22, 80, 443] {
                    let by_both = is_wanted && server.decide(&name, port).is_ok();
                    assert_eq!(
                        narrowed.decide(&name, port).is_ok(),
                        by_both,
                        "{server:?} {hosts:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_secret_opens_no_host_that_the_client_has_closed() {
        let server =
            Policy { allow: set("a.test"), secrets: set("KEY@b.test"), ..Policy::default() };
        assert!(narrow(&server, &set("a.test"), false).unwrap().secrets.is_empty());
        assert!(!narrow(&server, &set(""), false).unwrap().allows_anything());
        assert_eq!(
            narrow(&server, &set("c.test"), false).unwrap_err().kind(),
            ErrorKind::PermissionDenied
        );
    }

    #[test]
    fn behind_a_proxy_public_does_not_become_a_rule_for_one_name() {
        let server = Policy { allow: set("public"), ..Policy::default() };
        assert!(narrow(&server, &set("intranet.test"), true).is_err());
    }
}
