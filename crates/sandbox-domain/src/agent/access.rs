//! The hosts and secrets that one start of an agent gets.

use std::collections::BTreeSet;

use super::base_url::ModelServer;
use super::entry::Agent;
use crate::network::hostnames::HostName;
use crate::network::log::Connection;
use crate::network::policy::Policy;
use crate::network::rules::{HTTPS, Rule, SecretUse};
use crate::settings::environment::{EnvName, Variables};
use crate::{Error, ErrorKind, Result};

pub struct Access {
    pub rules: Policy,
    /// The base URL's variable, with its value for the sandbox.
    pub base_url: Option<(EnvName, String)>,
}

impl Agent {
    /// The name under which a task remembers its rules. All programs with no entry share one.
    pub fn source_of_rules(&self) -> &str {
        if self.name.is_empty() { "--" } else { &self.name }
    }

    /// The caller's variables that [`access`](Self::access) needs.
    pub fn variables_to_read(&self) -> BTreeSet<EnvName> {
        self.secrets.iter().map(|secret| &secret.name).chain(&self.base_url).cloned().collect()
    }

    /// Decides what the agent may reach. `values` are those of the caller's variables, and `rules` the user's own.
    pub fn access(&self, values: &Variables, rules: &Policy) -> Result<Access> {
        let has_value = |secret: &&SecretUse| {
            values.contains_key(&secret.name)
                || rules.secret_commands.iter().any(|it| it.name == secret.name)
        };
        let mut secrets: Vec<SecretUse> = self.secrets.iter().filter(has_value).cloned().collect();
        let providers = self.secrets.first().map(|key| &key.hosts);
        if providers.is_some() && !secrets.iter().any(|secret| self.is_model_key(secret)) {
            return Err(self.no_key());
        }
        let (mut allow, mut base_url) = (self.allow.clone(), None);
        if let Some((name, url)) =
            self.base_url.as_ref().and_then(|name| values.get_key_value(name))
        {
            let server = ModelServer::of(url.expose(), rules)
                .map_err(|error| error.within(name.as_str()))?;
            allow.retain(|rule| {
                !rule.pattern().zip(providers).is_some_and(|(host, all)| all.contains(host))
            });
            for secret in secrets.iter_mut().filter(|secret| self.is_model_key(secret)) {
                secret.hosts = [server.host.clone()].into();
            }
            let without_a_key = || Rule::Port(server.host.clone(), HTTPS);
            allow.extend(
                server.redirect.clone().or_else(|| providers.is_none().then(without_a_key)),
            );
            base_url = Some((name.clone(), server.url));
        }
        let rules = Policy { allow, secrets: secrets.into_iter().collect(), ..Policy::default() };
        Ok(Access { rules, base_url })
    }

    /// Whether `secret` is for the same hosts as its first, and so can stand for that.
    fn is_model_key(&self, secret: &SecretUse) -> bool {
        self.secrets.first().is_some_and(|first| first.hosts == secret.hosts)
    }

    fn no_key(&self) -> Error {
        let keys = self.secrets.iter().filter(|secret| self.is_model_key(secret));
        let names = Vec::from_iter(keys.map(|secret| secret.name.as_str()));
        let message = format!("{} has no key: set {}", self.name, names.join(" or "));
        let login = if self.login.is_empty() {
            String::new()
        } else {
            self.login.replace('{', "{{") + "; "
        };
        let hint = format!(
            "{login}it stays outside the sandbox, and may also come from {{set env_file}} or {{set secret_commands}}"
        );
        Error::new(ErrorKind::PermissionDenied, message, hint)
    }

    /// The hosts and requests that `log` refused since `started`, each once, but for its quiet hosts.
    pub fn refused(&self, log: &[Connection], started: u64) -> Vec<String> {
        let describe = |entry: &Connection| {
            let name: HostName = entry.host.parse().ok()?;
            let request = entry.method.as_ref().zip(entry.path.as_ref());
            let text =
                request.map_or(name.to_string(), |(method, path)| format!("{method} {name}{path}"));
            (!self.quiet_hosts.iter().any(|quiet| quiet.matches(&name))).then_some(text)
        };
        let mut seen = BTreeSet::new();
        let refused = log.iter().filter(|entry| !entry.allowed && entry.time >= started);
        refused.filter_map(describe).filter(|text| seen.insert(text.clone())).collect()
    }
}
