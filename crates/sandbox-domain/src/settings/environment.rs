//! Which of the host's variables may enter a sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use secrecy::{ExposeSecret, SecretString};

use crate::{Error, Result};

/// A valid name for an environment variable.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct EnvName(String);

impl EnvName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for EnvName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim();
        if name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Ok(Self(name.into()));
        }
        // What follows `=` may be a secret that was put where a name belongs.
        let shown = name.split_once('=').map_or(name.into(), |(name, _)| format!("{name}=…"));
        let hint = "a name has letters, digits and `_`, and does not start with a digit";
        Err(Error::invalid(format!("{shown:?} is not a variable's name"), hint))
    }
}

/// A variable's value. It has no `Display` or `Serialize`, and `Debug` hides it.
#[derive(Debug, Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl FromStr for Secret {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.contains('\0') {
            let hint = "encode the value, with base64 for instance";
            return Err(Error::invalid("a variable's value cannot hold a NUL", hint));
        }
        Ok(Self(text.into()))
    }
}

pub type Variables = BTreeMap<EnvName, Secret>;

/// Services whose credentials and addresses are blocked: model providers, clouds, forges and chat bots.
const SERVICES: &[&str] = &[
    "AI21",
    "ALIBABA",
    "ANTHROPIC",
    "ARM",
    "AWS",
    "AZURE",
    "BEDROCK",
    "BITBUCKET",
    "BROWSERBASE",
    "CEREBRAS",
    "CLAUDE",
    "CLOUDFLARE",
    "CLOUDSDK",
    "CODEX",
    "COHERE",
    "COPILOT",
    "DASHSCOPE",
    "DAYTONA",
    "DEEPINFRA",
    "DEEPSEEK",
    "DIGITALOCEAN",
    "DINGTALK",
    "DISCORD",
    "E2B",
    "ELEVENLABS",
    "EMAIL",
    "EXA",
    "FAL",
    "FEISHU",
    "FIRECRAWL",
    "FIREWORKS",
    "FLY",
    "FORGEJO",
    "GATEWAY",
    "GCLOUD",
    "GCP",
    "GEMINI",
    "GH",
    "GITEA",
    "GITHUB",
    "GITLAB",
    "GL",
    "GLM",
    "GOOGLE",
    "GROQ",
    "HASS",
    "HCLOUD",
    "HELICONE",
    "HERMES",
    "HEROKU",
    "HF",
    "HUGGING",
    "HUGGINGFACE",
    "KIMI",
    "LITELLM",
    "LLM",
    "MATRIX",
    "MATTERMOST",
    "MINIMAX",
    "MISTRAL",
    "MODAL",
    "MOONSHOT",
    "NOUS",
    "NVIDIA",
    "OLLAMA",
    "OPENAI",
    "OPENROUTER",
    "PARALLEL",
    "PERPLEXITY",
    "QWEN",
    "REPLICATE",
    "SIGNAL",
    "SLACK",
    "TAVILY",
    "TEAMS",
    "TELEGRAM",
    "TOGETHER",
    "TWILIO",
    "VERCEL",
    "VERTEX",
    "VOYAGE",
    "WHATSAPP",
    "XAI",
    "ZAI",
];
/// The words that block a variable when one follows a service's name.
const SENSITIVE: &[&str] = &[
    "ACCOUNT",
    "APIKEY",
    "BASE",
    "CREDENTIAL",
    "CREDENTIALS",
    "ENDPOINT",
    "KEY",
    "ORG",
    "ORGANIZATION",
    "PASSWORD",
    "PAT",
    "SECRET",
    "SID",
    "TOKEN",
    "URL",
    "WEBHOOK",
];

/// Whether it is the key, token or address of a known service.
pub fn is_credential(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let mut words = upper.split('_');
    words.next().is_some_and(|first| SERVICES.contains(&first))
        && words.any(|word| SENSITIVE.contains(&word))
}

/// Whether it is a credential of a known service, or is named like any.
pub fn may_be_a_credential(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let words = ["CREDENTIAL", "KEY", "PASS", "SECRET", "TOKEN"];
    is_credential(name) || words.iter().any(|word| upper.contains(word))
}

/// The settings `forward_env`, `passthrough_env` and `blocked_env`.
#[derive(Debug, Clone, Default)]
pub struct Forwarding {
    /// The names that always pass, even if they are on the blocklist.
    pub forward: BTreeSet<EnvName>,
    pub passthrough: BTreeSet<EnvName>,
    pub blocked: BTreeSet<EnvName>,
}

impl Forwarding {
    fn is_blocked(&self, name: &EnvName) -> bool {
        is_credential(&name.0)
            || self.blocked.iter().any(|blocked| blocked.0.eq_ignore_ascii_case(&name.0))
    }

    /// The only names that are ever looked up on the host.
    pub fn names(&self) -> BTreeSet<&EnvName> {
        self.forward
            .iter()
            .chain(self.passthrough.iter().filter(|name| !self.is_blocked(name)))
            .collect()
    }

    /// The names that were asked for and will not pass.
    pub fn refused(&self) -> impl Iterator<Item = &EnvName> {
        self.passthrough.difference(&self.forward).filter(|name| self.is_blocked(name))
    }
}
