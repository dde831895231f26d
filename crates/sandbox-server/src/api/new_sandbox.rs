//! What a client asks of a new sandbox and of its network. A field that would have no effect is refused.

use std::collections::BTreeMap;

use sandbox::internal::serve::{BASE, Egress, NewSandbox, PauseMode, Size};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::refusal::{Refusal, Result};

/// The fields of a message that the server does not know.
#[derive(Default, Deserialize)]
pub struct Others(BTreeMap<String, Value>);

impl Others {
    pub fn refuse(&self) -> Result<()> {
        let says_something = |value: &Value| match value {
            Value::Null => false,
            Value::Array(entries) => !entries.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        };
        let field = self.0.iter().find(|(_, value)| says_something(value));
        field
            .map_or(Ok(()), |(name, _)| Err(Refusal::not_served(format_args!("the option {name}"))))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Creation {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory: Option<u32>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    paused_retention_seconds: Option<u64>,
    #[serde(rename = "allow_internet_access")]
    internet: Option<bool>,
    network: Option<Network>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    /// Every sandbox needs its token.
    #[serde(rename = "secure")]
    _secure: Option<IgnoredAny>,
    #[serde(flatten)]
    others: Others,
}

#[derive(Deserialize)]
struct AutoResume {
    enabled: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    allow_out: Option<Vec<String>>,
    deny_out: Option<Vec<String>>,
    #[serde(rename = "allow_internet_access")]
    internet: Option<bool>,
    allow_public_traffic: Option<bool>,
    expose_localhost_ports: Option<bool>,
    #[serde(flatten)]
    others: Others,
}

/// What E2B's flag `memory` means for a pause.
pub fn pause_mode(memory: Option<bool>) -> PauseMode {
    if memory == Some(false) { PauseMode::FilesOnly } else { PauseMode::KeepProcesses }
}

impl Network {
    pub fn egress(self) -> Result<Egress> {
        self.others.refuse()?;
        if self.expose_localhost_ports == Some(false) {
            return Err(Refusal::not_served("hiding the ports of a sandbox's loopback"));
        }
        Ok(Egress {
            internet: self.internet,
            allow: self.allow_out.unwrap_or_default(),
            deny: self.deny_out.unwrap_or_default(),
        })
    }
}

impl Creation {
    pub fn read(self, idempotency_key: Option<&str>) -> Result<NewSandbox> {
        self.others.refuse()?;
        let network = self.network.unwrap_or_default();
        Ok(NewSandbox {
            idempotency_key: idempotency_key.map(String::from),
            template: self.template.unwrap_or_else(|| BASE.into()),
            timeout: self.timeout,
            metadata: self.metadata.unwrap_or_default(),
            env: self.env_vars.unwrap_or_default(),
            size: Size { cpus: self.cpu_count, memory_mib: self.memory },
            is_public: network.allow_public_traffic == Some(true),
            egress: Network { internet: self.internet.or(network.internet), ..network }.egress()?,
            auto_pause: (self.auto_pause == Some(true)).then(|| pause_mode(self.auto_pause_memory)),
            auto_resume: self.auto_resume.is_some_and(|it| it.enabled),
            retention: self.paused_retention_seconds,
        })
    }
}
