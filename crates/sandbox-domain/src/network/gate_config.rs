//! The configuration that each call sends to the gate, and the gate's reply.
//!
//! If a call has none of the proxy and certificate variables, the gate keeps the values that it has. `net set` always
//! replaces them. With any of those variables, the sandbox trusts the host's roots too.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::secret_commands::SecretCommand;
use super::stored_rules::StoredRules;
use crate::settings::caller::Caller;
use crate::{Notice, NoticeKind};

/// With more, a second exchange for each change is cheaper than sending them with each call.
const MAX_RULES_SENT_UNASKED: usize = 64;

/// The gate's rules, secrets and upstream proxy. Because of the secrets it has no `Debug`, and is never stored.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GateConfig {
    #[serde(rename = "access")]
    pub access: StoredRules,
    /// The secrets' values, by name. One that is left out keeps the value that the gate has.
    pub values: BTreeMap<String, String>,
    /// Those of the rules' commands that this host may run.
    #[serde(default)]
    pub commands: Vec<SecretCommand>,
    /// The variables for those.
    #[serde(default)]
    pub environment: Vec<(String, String)>,
    /// The host's own proxy settings. With `None`, the gate keeps those that it has.
    #[serde(rename = "way_out")]
    pub proxy: Option<ProxySettings>,
}

impl GateConfig {
    /// The same without its rules, if those are many. Revision 0 replaces none, and the gate's report says whether it lacks them.
    pub fn without_many_rules(&self) -> Option<Self> {
        let Self { access, values, commands, environment, proxy } = self;
        (access.current.count() > MAX_RULES_SENT_UNASKED).then(|| Self {
            access: StoredRules { seed: access.seed.clone(), ..StoredRules::default() },
            values: values.clone(),
            commands: commands.clone(),
            environment: environment.clone(),
            proxy: proxy.clone(),
        })
    }
}

/// How the host reaches the internet, by the usual variables. An empty text is one that is not set.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProxySettings {
    pub https_proxy: String,
    pub http_proxy: String,
    pub no_proxy: String,
    pub cert_file: String,
    pub cert_dirs: String,
}

impl ProxySettings {
    pub fn of(caller: &Caller) -> Self {
        let either = |name: &str| {
            let value = caller.text(&name.to_ascii_lowercase()).or(caller.text(name));
            value.unwrap_or_default().to_owned()
        };
        let absolute =
            |path: &str| caller.here.clone().unwrap_or_default().join(path).display().to_string();
        let dirs = caller.text("SSL_CERT_DIR").into_iter().flat_map(|dirs| dirs.split(':'));
        let dirs: Vec<_> = dirs.filter(|dir| !dir.is_empty()).map(absolute).collect();
        Self {
            https_proxy: either("HTTPS_PROXY"),
            http_proxy: either("HTTP_PROXY"),
            no_proxy: either("NO_PROXY"),
            cert_file: caller.text("SSL_CERT_FILE").map(absolute).unwrap_or_default(),
            cert_dirs: dirs.join(":"),
        }
    }

    /// The entries of `NO_PROXY`, joined by commas. `*.example.com` becomes `.example.com`.
    pub fn exceptions(&self) -> String {
        let entries = self.no_proxy.split([',', ' ', '\t']).filter(|entry| !entry.is_empty());
        let plain = entries.map(|entry| if entry.starts_with("*.") { &entry[1..] } else { entry });
        Vec::from_iter(plain).join(",")
    }

    /// Whether servers may show certificates that an image's own roots do not vouch for.
    pub fn may_need_extra_roots(&self) -> bool {
        [&self.https_proxy, &self.http_proxy, &self.cert_file, &self.cert_dirs]
            .iter()
            .any(|text| !text.is_empty())
    }
}

/// The gate's reply to a [`GateConfig`].
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GateReport {
    /// The names of the secrets that have no value.
    pub without_value: Vec<String>,
    /// What keeps it from serving the sandbox in full.
    #[serde(rename = "troubles")]
    pub problems: Vec<String>,
    /// The revision of the rules that it has.
    pub revision: u64,
}

impl GateReport {
    pub fn notices(&self) -> Vec<Notice> {
        let notice = |message| Notice::new(NoticeKind::GateDegraded, message);
        let unset = self.without_value.iter().map(|name| {
            notice(format!("the secret {name} has no value"))
                .with_hint("set that variable for a call, or put it in `env_file`")
        });
        let problems = self.problems.iter().map(|trouble| {
            notice(format!("the gate cannot serve this sandbox in full: {trouble}"))
        });
        unset.chain(problems).collect()
    }
}
