//! What is stored about a sandbox: its metadata, which is in its labels, and the task's record, which outlasts it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::identity::{Identity, Label, Labels, Name, readable};
use super::versioned::{self, newer};
use crate::compose::Compose;
use crate::compose::topology::Membership;
use crate::mounts::binds::{Bind, BindRole};
use crate::mounts::directories::{DURABLE, WORKSPACE};
use crate::mounts::host_tools::HostTools;
use crate::plan::entrypoint::MainProcess;
use crate::repository::mounted::MountedRepository;
use crate::runtime::capabilities::RuntimeTraits;
use crate::runtime::instance::Instance;
use crate::settings::units::TimeSpan;
use crate::settings::{Choices, Effective, Given, LayoutKind, Network, Runtime, defaults};
use crate::snapshot::origin::{SavedRoot, SnapshotOrigin};
use crate::{Error, ErrorKind, Result};

pub const LABEL_FORMAT: u32 = 1;
pub const RECORD_FORMAT: u32 = 1;

/// How a sandbox was made. It is stored in the sandbox's labels, and never changes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CreationMetadata {
    pub name: String,
    pub profile: Name,
    pub task: Name,
    pub private: bool,
    pub runtime: Runtime,
    /// A random id for this sandbox. It stays the same across stops, also where the runtime's own id does not.
    pub incarnation: String,
    pub choices: Choices,
    /// Whether the guest is started by the image's own entrypoint.
    pub under_entrypoint: bool,
    /// What its guest is to run of the image's own, after each start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub main_process: Option<MainProcess>,
    /// For a service of a Compose file, the name of the main one's sandbox. Their networks and volumes are named for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The keys of the limits that are not enforced.
    pub unenforced: Vec<String>,
    /// The directories that outlive the sandbox.
    #[serde(rename = "lasting")]
    pub persistent_dirs: Vec<String>,
    /// Those of its home and workspace that are part of a root that outlasts a stop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub on_root: Vec<String>,
    /// The defaults that it was made with, where they were not those of format 1.
    #[serde(default, skip_serializing_if = "Given::is_empty")]
    pub defaults: Given,
    /// The host's paths that it depends on. Release 0.1 stored none, and the engine must be asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binds: Option<Vec<Bind>>,
    /// The mounted repositories for which it has git directories of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<MountedRepository>,
    /// The host's programs that it has, each with its path inside.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub programs: BTreeMap<String, PathBuf>,
    /// The snapshot that it started from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<SnapshotOrigin>,
    /// The id of the user's image, where the runtime can tell it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
}

impl CreationMetadata {
    /// The settings in force. This is the one rule for a plan, a status and drift.
    pub fn effective(&self) -> Effective {
        self.effective_with(self.choices.given.clone())
    }

    /// What would be in force had it been made with `given`.
    pub fn effective_with(&self, mut given: Given) -> Effective {
        if self.private || (given.idle_timeout.is_none() && !self.outlasts_a_stop()) {
            given.idle_timeout = Some(TimeSpan(0));
        }
        given.runtime.get_or_insert(self.runtime);
        given
            .or(self.defaults.clone())
            .or(defaults::format_1(self.runtime, self.private))
            .filled()
            .for_own_service()
    }

    /// The defaults that a successor or a fork of this sandbox keeps.
    pub fn kept_defaults(&self) -> Given {
        let all = self.defaults.clone().or(defaults::format_1(self.runtime, self.private));
        all.only(|setting| {
            defaults::KEPT_BY_A_TASK.contains(&setting.key) && !self.choices.given.has(setting.key)
        })
    }

    /// Whether its `/tmp` is on disk, and so outlasts a stop and is part of a snapshot.
    pub fn has_tmp_on_disk(&self) -> bool {
        self.effective().tmp_size.0 == 0
    }

    /// Whether its root holds the only copy of its work, which no durable directory would keep.
    pub fn works_in_its_root(&self) -> bool {
        let is_as_the_image = self.choices.given.layout == Some(LayoutKind::Image);
        self.on_root.iter().any(|dir| is_as_the_image || dir == WORKSPACE)
    }

    /// Whether a stop leaves both its workspace and its home.
    pub fn outlasts_a_stop(&self) -> bool {
        !self.private && self.persistent_dirs.len() + self.on_root.len() == DURABLE.len()
    }

    /// Where a session starts when the call does not say. Empty is where the image says.
    pub fn start_dir(&self) -> &'static str {
        if self.choices.given.layout == Some(LayoutKind::Image) { "" } else { WORKSPACE }
    }

    /// The user's directory, if the workspace is a copy of it.
    pub fn copied_dir(&self) -> Option<&Path> {
        self.choices.given.copy_cwd.as_ref()?.dir()
    }

    /// The user's directory, if the workspace is a copy or a mount of it.
    pub fn users_dir(&self) -> Option<&Path> {
        self.copied_dir().or_else(|| self.choices.given.mount_cwd.as_ref()?.dir())
    }

    /// Whether it has all the mounts that `tools` need.
    pub fn has_mounts_for(&self, tools: &HostTools) -> bool {
        let has = |target: &Path| {
            let mut binds = self.binds.iter().flatten();
            binds.any(|bind| bind.role == BindRole::Tool && target.starts_with(&bind.target))
        };
        tools.mounts(self.choices.given.image.is_some()).all(|(_, target)| has(&target))
    }

    /// Whether it is a service that another sandbox, the main one, starts and stops.
    pub fn is_sidecar(&self) -> bool {
        self.group.as_ref().is_some_and(|group| *group != self.name)
    }

    /// Whether its Compose file keeps it from all beyond its task, whatever the task's rules allow.
    pub fn is_isolated(&self) -> bool {
        self.choices.given.compose.as_deref().is_some_and(Compose::is_own_service_isolated)
    }

    /// The networks that it shares with its task's other services.
    pub fn memberships(&self) -> Vec<Membership> {
        self.in_group()
            .map(|(compose, group)| compose.own_memberships(group, self.is_open()))
            .unwrap_or_default()
    }

    /// The networks and the volumes that its task's services have among them.
    pub fn shared(&self) -> (Vec<Membership>, BTreeSet<String>) {
        let of_all = |(compose, group): (&Compose, _)| {
            (compose.all_networks(group, self.is_open()), compose.volume_names(group))
        };
        self.in_group().map(of_all).unwrap_or_default()
    }

    fn in_group(&self) -> Option<(&Compose, &str)> {
        self.choices.given.compose.as_deref().zip(self.group.as_deref())
    }

    /// Whether its task's network is on, though its own may not be.
    fn is_open(&self) -> bool {
        self.choices.given.network.or(self.defaults.network) == Some(Network::On)
    }

    /// The snapshot's image that it runs on.
    pub fn saved_root(&self) -> Option<&SavedRoot> {
        self.origin.as_ref()?.root.as_ref()
    }

    /// Whether optional sources are mounted through links. Only an engine needs that, for a sandbox that may start again.
    pub fn has_optional_links(&self, traits: &RuntimeTraits) -> bool {
        !traits.mounts_open_files && !self.private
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

    /// Reads the labels of the `kind` of thing called `name`. `None` if it does not belong to `identity`'s owner.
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
        let metadata = label(Label::Settings).and_then(|json| serde_json::from_str(json).ok());
        Some(metadata.ok_or_else(|| {
            let message = format!("the labels of the {kind} {name} cannot be read");
            let hint = "upgrade sandbox, or remove that one with the engine's own tools";
            Error::new(ErrorKind::Corrupt, message, hint)
        }))
    }
}

/// The suffix, after a task's name, of the document that says that it was removed.
pub const TOMBSTONE: &str = ".removed";
/// The suffix of the document that holds a task's network rules.
pub const RULES: &str = ".network";

/// Whether a document among the records is a task's record, and not a tombstone or its rules.
pub fn is_a_record(name: &str) -> bool {
    !name.ends_with(TOMBSTONE) && !name.ends_with(RULES)
}

/// The name that a successor has while it is on trial: started to see that it works, before its predecessor is removed.
pub fn trial_name(name: &str) -> String {
    format!("{name}-next")
}

/// One of our own sandboxes, as a runtime lists it.
#[derive(Debug, Clone, PartialEq)]
pub struct ManagedSandbox {
    pub instance: Instance,
    pub metadata: CreationMetadata,
}

impl ManagedSandbox {
    /// Reads an instance's labels. `None` if it is not `identity`'s owner's, and an error if it is but cannot be read.
    pub fn recognise(instance: Instance, identity: &Identity) -> Option<Result<Self>> {
        let metadata =
            CreationMetadata::read(&instance.labels, identity, "sandbox", &instance.name)?;
        // An image committed from a sandbox hands its labels to containers that are not ours.
        let is_ours = |name: &str| instance.name == name || instance.name == trial_name(name);
        match metadata {
            Ok(metadata) if !is_ours(&metadata.name) => None,
            metadata => Some(metadata.map(|metadata| Self { instance, metadata })),
        }
    }

    /// Whether it is a successor that has not yet replaced its predecessor. No command has run in it.
    pub fn is_on_trial(&self) -> bool {
        self.instance.name != self.metadata.name
    }

    /// Whether it is, or was, its task's long-lived sandbox.
    pub fn is_long_lived(&self) -> bool {
        !self.metadata.private && !self.is_on_trial()
    }
}

/// What was last seen of a task's long-lived sandbox.
/// It outlasts the sandbox, so that one that someone else removed comes back as it was, and so that the loss can be reported.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "stamp")]
    pub metadata: CreationMetadata,
    /// Which engine has it, in the words of its adapter.
    pub endpoint: String,
    /// The guest's boot. `None` until the sandbox first answers.
    pub boot: Option<String>,
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(RECORD_FORMAT, self)
    }

    /// Reads a record. `None` if it is damaged, an error if it is from a newer release.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        versioned::decode(RECORD_FORMAT, "the task's record", bytes)
    }
}
