//! Whose a sandbox is, and the names and labels that follow from that.
//!
//! An identity is a label namespace, an owner, a profile and a task. Different identities never share a sandbox or a
//! directory, however alike their names look. With `NS` for the namespace, a sandbox is named `NS-<task>-<hash>`.
//! Whatever lacks our labels `NS-format` and `NS-owner` is never adopted or removed.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, ErrorKind, Result};

pub type Labels = BTreeMap<String, String>;

const MAX_NAME: usize = 1024;

/// The name of a task, profile or session: any text of 1 to 1,024 bytes without a NUL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Name {
    fn default() -> Self {
        Self("default".into())
    }
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MAX_NAME {
            let message = format!("a name of {} bytes is over the limit of 1 KiB", text.len());
            Err(Error::new(ErrorKind::LimitExceeded, message, "use a shorter name"))
        } else if text.is_empty() || text.contains('\0') {
            let hint = "give a name, or leave it out for `default`";
            Err(Error::invalid("a name cannot be empty or hold a NUL", hint))
        } else {
            Ok(Self(text.into()))
        }
    }
}

/// The prefix of all labels and names.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace(String);

impl Namespace {
    /// The label's full key, such as `sandbox-task-id`.
    pub fn label(&self, label: Label) -> String {
        let suffix = match label {
            Label::Agent => "agent",
            Label::Task => "task-id",
            Label::Profile => "profile",
            Label::Owner => "owner",
            Label::Identity => "identity",
            Label::Format => "format",
            Label::Kind => "kind",
            Label::Settings => "settings",
            Label::Group => "group",
        };
        format!("{}-{suffix}", self.0)
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("sandbox".into())
    }
}

impl FromStr for Namespace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() <= 32
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(is_plain)
        {
            return Ok(Self(text.into()));
        }
        Err(Error::invalid(
            format!("{text:?} cannot prefix a label"),
            "use up to 32 letters, digits, `_`, `.` and `-`, starting with a letter or digit",
        ))
    }
}

/// The labels that every sandbox has.
#[derive(Debug, Clone, Copy)]
pub enum Label {
    Agent,
    Task,
    Profile,
    Owner,
    Identity,
    Format,
    Kind,
    Settings,
    /// On a network: the name of the main sandbox among those that share it.
    Group,
}

/// Which task a call is about. Its sandbox's name, its labels and its directories all follow from this.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub namespace: Namespace,
    pub owner: String,
    pub profile: Name,
    pub task: Name,
}

impl Identity {
    /// The owner of sandboxes on this machine: a hash of the user and the state directory.
    pub fn local_owner(uid: Option<u32>, state_dir: &Path) -> String {
        digest(&[
            uid.map(|uid| uid.to_string()).unwrap_or_default().as_bytes(),
            state_dir.as_os_str().as_encoded_bytes(),
        ])
    }

    pub fn hash(&self) -> String {
        digest(
            &[&self.namespace.0, &self.owner, &self.profile.0, &self.task.0]
                .map(|part| part.as_bytes()),
        )
    }

    /// The long-lived sandbox's name. It is also safe as a file name.
    pub fn name(&self) -> String {
        let readable: String = readable(&self.task.0).chars().take(24).collect();
        format!("{}-{readable}-{}", self.namespace.0, self.hash())
    }

    /// The labels that select this identity's sandboxes.
    pub fn selector(&self) -> Labels {
        Labels::from([(self.namespace.label(Label::Identity), self.hash())])
    }

    /// The labels that select all of this owner's sandboxes.
    pub fn owner_selector(&self) -> Labels {
        Labels::from([(self.namespace.label(Label::Owner), self.owner.clone())])
    }
}

/// Whether engines take `c` in a name.
pub(crate) fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-')
}

/// A form of `text` for people to recognise. Different texts may share one.
pub fn readable(text: &str) -> String {
    match text {
        "" => "unknown".into(),
        _ => text.chars().take(63).map(|c| if is_plain(c) { c } else { '_' }).collect(),
    }
}

/// 80 bits of a hash over the parts. Each is preceded by its length, so no two lists look alike.
pub fn digest(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..10])
}

pub fn sha256_hex(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}
