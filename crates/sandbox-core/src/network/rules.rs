//! Rules as they are given, as they are listed, and what they say of one host.

use sandbox_domain::network::policy::Policy;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::settings::{self, Draft, Input, Setting, Value};
use sandbox_domain::{Error, Result};
use serde::Serialize;

/// Rules for [`Network::set`](crate::Network::set) and [`add`](crate::Network::add), written as the
/// settings of the same names are. They are checked when they are used.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Rules(std::collections::BTreeMap<&'static str, Vec<String>>);

impl Rules {
    /// No rules at all, which means offline.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds rules such as `example.com`, `*.example.com`, `db.test:5432=127.0.0.1:55432` and `public`.
    pub fn allow(self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("allow", rules)
    }

    /// Adds names and wildcards that beat every other rule.
    pub fn deny(self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("deny", hosts)
    }

    /// Adds networks, such as `10.0.0.0/8`, to which an allowed name may resolve.
    pub fn allow_private(self, networks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("allow_private", networks)
    }

    /// Adds secrets, each as `NAME@HOST[,HOST…]`.
    pub fn secrets(self, secrets: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("secrets", secrets)
    }

    /// Adds the commands that print secrets' values, each as `NAME=COMMAND`.
    pub fn secret_commands(self, commands: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("secret_commands", commands)
    }

    /// Adds the only requests that pass to their hosts, each as `METHODS HOST/PATH`.
    pub fn allow_requests(self, rules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with("allow_requests", rules)
    }

    fn with(
        mut self,
        key: &'static str,
        entries: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.0.entry(key).or_default().extend(entries.into_iter().map(Into::into));
        self
    }

    pub(super) fn read(&self) -> Result<RequestedRules> {
        let mut draft = Draft::default();
        let no_path = || Err(Error::invalid("no rule has a path", "leave it out"));
        for (key, entries) in &self.0 {
            let Some(setting) = Setting::named(key) else { continue };
            let value = &Value::List(entries.iter().cloned().map(Value::Loose).collect());
            let input = Input { value, resolve: &|_| no_path(), here: &no_path };
            (setting.read)(&mut draft, &input).map_err(|error| error.within(setting.key))?;
        }
        Ok(draft.finish().1.asked())
    }
}

/// The rules in force, as `sandbox net ls --json` gives them. No secret's value is among them.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Allowlist {
    /// The `network` setting. Unless it is `off`, every host can be reached and there are no rules.
    pub network: String,
    /// The setting `allow`.
    pub allow: Vec<String>,
    /// The setting `deny`.
    pub deny: Vec<String>,
    /// The setting `allow_private`.
    pub allow_private: Vec<String>,
    /// The setting `secrets`.
    pub secrets: Vec<String>,
    /// The setting `allow_requests`.
    pub allow_requests: Vec<String>,
    /// The setting `secret_commands`.
    pub secret_commands: Vec<String>,
}

impl Allowlist {
    pub(super) fn new(network: settings::Network, policy: &Policy) -> Self {
        let [allow, deny, allow_private, secrets, allow_requests, secret_commands] =
            policy.entries().map(|(_, entries)| entries);
        Self {
            network: network.to_string(),
            allow,
            deny,
            allow_private,
            secrets,
            allow_requests,
            secret_commands,
        }
    }
}

/// What the rules say of one host and port, as `sandbox net check --json` gives it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Decision {
    /// The host's name, in canonical form.
    pub host: String,
    /// The port.
    pub port: u16,
    /// The method, if a request was checked.
    pub method: Option<String>,
    /// That request's path, without its query.
    pub path: Option<String>,
    /// The rules of `allow_requests` for the host. If there are any, no other request passes.
    pub requests: Vec<String>,
    /// Whether it is allowed. Unless the rule has `=`, the name must also resolve to a public address.
    pub allowed: bool,
    /// The rule or the secret that allows it.
    pub rule: Option<String>,
    /// Why it is refused.
    pub reason: Option<String>,
}
