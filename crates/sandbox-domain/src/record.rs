//! What is stored about a sandbox: on it, in its labels, and beside it, in its record.

use serde::{Deserialize, Serialize};

use crate::folders::DURABLE;
use crate::identity::{Identity, Label, Labels, Name, readable};
use crate::instance::Instance;
use crate::settings::{Choices, Effective, Given, Runtime, defaults};
use crate::units::Span;
use crate::{Error, Result};

pub const LABEL_FORMAT: u32 = 1;
pub const RECORD_FORMAT: u32 = 1;

/// How a sandbox was made. It never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub name: String,
    pub profile: Name,
    pub task: Name,
    pub private: bool,
    pub runtime: Runtime,
    /// Random. It stays the same across stops, also where the runtime's own id does not.
    pub incarnation: String,
    pub choices: Choices,
    /// The guest starts only once the image's own entrypoint lets it.
    pub under_entrypoint: bool,
    /// The keys of the limits that are not enforced.
    pub unenforced: Vec<String>,
    /// The folders that outlive the sandbox.
    pub lasting: Vec<String>,
    /// The defaults that it was made with, where they were not those of format 1.
    #[serde(default, skip_serializing_if = "Given::is_empty")]
    pub defaults: Given,
}

impl Stamp {
    /// The settings in force. This is the one rule for a plan, a status and drift.
    pub fn effective(&self) -> Effective {
        self.effective_with(self.choices.given.clone())
    }

    /// What would be in force had it been made with `given`.
    pub fn effective_with(&self, mut given: Given) -> Effective {
        if self.private || (given.idle_timeout.is_none() && !self.outlasts_a_stop()) {
            given.idle_timeout = Some(Span(0));
        }
        given.runtime.get_or_insert(self.runtime);
        given.or(self.defaults.clone()).or(defaults::format_1(self.runtime, self.private)).filled()
    }

    /// Whether a stop leaves both its workspace and its home.
    pub fn outlasts_a_stop(&self) -> bool {
        !self.private && self.lasting.len() == DURABLE.len()
    }

    pub fn labels(&self, identity: &Identity) -> Labels {
        let labels = [
            (Label::Agent, "1".into()),
            (Label::Task, readable(identity.task.as_str())),
            (Label::Profile, readable(identity.profile.as_str())),
            (Label::Owner, identity.owner.clone()),
            (Label::Identity, identity.hash()),
            (Label::Format, LABEL_FORMAT.to_string()),
            (Label::Kind, if self.private { "private" } else { "long-lived" }.into()),
            (Label::Settings, serde_json::to_string(self).unwrap_or_default()),
        ];
        labels.into_iter().map(|(label, value)| (identity.namespace.label(label), value)).collect()
    }

    /// From the labels of the `kind` of thing called `name`. `None` if it is not `identity`'s owner's.
    pub(crate) fn read(
        labels: &Labels,
        identity: &Identity,
        kind: &str,
        name: &str,
    ) -> Option<Result<Self>> {
        let label = |label| labels.get(&identity.namespace.label(label));
        let format = label(Label::Format)?;
        label(Label::Owner).filter(|owner| **owner == identity.owner)?;
        if format.parse() != Ok(LABEL_FORMAT) {
            return Some(Err(newer(&format!("the {kind} {name}"), format)));
        }
        let stamp = label(Label::Settings).and_then(|json| serde_json::from_str(json).ok());
        Some(stamp.ok_or_else(|| {
            Error::unsupported(
                format!("the labels of the {kind} {name} cannot be read"),
                "upgrade sandbox, or remove that one with the engine's own tools",
            )
        }))
    }
}

/// The name that a successor has until its predecessor is gone.
pub fn trial_name(name: &str) -> String {
    format!("{name}-next")
}

/// One of our own sandboxes, as a runtime lists it.
#[derive(Debug, Clone, PartialEq)]
pub struct Known {
    pub instance: Instance,
    pub stamp: Stamp,
}

impl Known {
    /// `None` for what is not `identity`'s owner's. An error for what is, but cannot be read.
    pub fn recognise(instance: Instance, identity: &Identity) -> Option<Result<Self>> {
        let stamp = match Stamp::read(&instance.labels, identity, "sandbox", &instance.name)? {
            Ok(stamp) => stamp,
            Err(error) => return Some(Err(error)),
        };
        // An image committed from a sandbox hands its labels to containers that are not ours.
        (stamp.name == instance.name).then_some(Ok(Self { instance, stamp }))
    }
}

/// What was last seen of a task's long-lived sandbox. It outlasts the sandbox, so that one removed
/// behind our back comes back as it was, and so that a loss can be told.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub stamp: Stamp,
    /// Which engine has it, in the words of its adapter.
    pub endpoint: String,
    /// The guest's boot. `None` until the sandbox first answers.
    pub boot: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec_pretty(&Versioned { format: RECORD_FORMAT, content: self })
            .unwrap_or_default()
    }

    /// `None` if the record is damaged, an error if it is from a newer release.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        match serde_json::from_slice::<Header>(bytes) {
            Ok(Header { format }) if format > RECORD_FORMAT.into() => {
                Err(newer("the task's record", &format.to_string()))
            }
            _ => Ok(serde_json::from_slice::<Versioned<Self>>(bytes).ok().map(|file| file.content)),
        }
    }
}

pub fn newer(what: &str, format: &str) -> Error {
    Error::unsupported(
        format!("{what} has the format {format}, which is newer than this release reads"),
        "upgrade sandbox; nothing was changed",
    )
}
