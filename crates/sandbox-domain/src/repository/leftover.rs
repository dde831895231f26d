//! A private sandbox's git directories, which outlast it until all in them has reached the host.
//!
//! Its caller may be killed, or it may die itself, while they hold the only copy of a commit or of stashed work.
//!
//! They are carried at once or, failing that, by the next call in that repository. If that fails too, a notice says
//! where they stay.

use serde::{Deserialize, Serialize};

use super::mounted::MountedRepository;
use crate::mounts::volumes::Volume;
use crate::settings::{Choices, CwdMount, Entrypoint, Given, Network};
use crate::state::identity::Identity;
use crate::state::record::Record;
use crate::state::versioned;
use crate::working_copy::listed;
use crate::{Error, Notice, NoticeKind, Result};

const FORMAT: u32 = 1;

/// What is stored about a private sandbox that has git directories, from before it starts until they are deleted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PrivateGit {
    pub identity: Identity,
    pub record: Record,
    /// Their fingerprints when they were last carried. `None` before any command, and once all has been carried.
    pub carried: Option<Vec<u64>>,
}

impl PrivateGit {
    pub fn encode(&self) -> Vec<u8> {
        versioned::encode(FORMAT, self)
    }

    /// `None` if it is damaged, an error if it is from a newer release.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        versioned::decode(FORMAT, "a private sandbox's record", bytes)
    }

    pub fn name(&self) -> &str {
        &self.record.metadata.name
    }

    pub fn repositories(&self) -> &[MountedRepository] {
        &self.record.metadata.repositories
    }

    /// Whether it has a git directory for one of these repositories, or for another worktree of one.
    pub fn is_for_any_of(&self, mounted: &[MountedRepository]) -> bool {
        let is_mounted = |left: &MountedRepository| {
            mounted.iter().any(|other| other.on_host.shared == left.on_host.shared)
        };
        self.repositories().iter().any(is_mounted)
    }

    /// Whether they may hold something that the host lacks, given their fingerprints `now`.
    pub fn has_uncarried(&self, now: &[u64]) -> bool {
        let Some(carried) = &self.carried else { return false };
        let mut each = self.repositories().iter().zip(carried.iter().zip(now));
        carried.len() != now.len() || each.any(|(it, (then, now))| it.may_have_changed(*then, *now))
    }

    /// The settings of a sandbox that carries them: the same isolation and user, and nothing else to reach or to run.
    pub fn helper_choices(&self) -> Choices {
        let metadata = &self.record.metadata;
        let is_a_repository = |volume: &Volume| {
            let mut tops =
                self.repositories().iter().map(|it| it.top.as_ref().unwrap_or(&it.git_dir));
            tops.any(|top| top == volume.target.as_str())
        };
        let volumes = metadata.choices.given.volumes.iter().flatten().cloned();
        let only = Given {
            runtime: Some(metadata.runtime),
            volumes: Some(volumes.filter(is_a_repository).collect()),
            credential_files: Some(Default::default()),
            readonly_dirs: Some(Default::default()),
            copy_cwd: Some(CwdMount::Off),
            persistent: Some(false),
            network: Some(Network::Off),
            entrypoint: Some(Entrypoint::Replace),
            ..Given::default()
        };
        Choices { given: only.or(metadata.choices.given.clone()), ..metadata.choices.clone() }
    }

    fn on_host(&self) -> String {
        let dirs = self.repositories().iter().map(|it| it.on_host.dir().display());
        listed(&dirs.collect::<Vec<_>>(), ", ")
    }

    fn places(&self) -> String {
        let place = |it: &MountedRepository| match &it.volume {
            Some(volume) => format!("the volume {volume}"),
            None => it.stored_at.display().to_string(),
        };
        listed(&self.repositories().iter().map(place).collect::<Vec<_>>(), ", ")
    }

    pub fn recovered(&self) -> Notice {
        let message = format!(
            "a private sandbox ended before its commits, stash and index had reached {}, and they have now",
            self.on_host()
        );
        Notice::new(NoticeKind::Recovered, message)
    }

    /// The error for git directories that could not be carried this time.
    pub fn not_recovered(&self, cause: &Error) -> Error {
        let message = format!(
            "what a private sandbox left in {} has not reached {}: {cause}",
            self.places(),
            self.on_host()
        );
        Error::new(cause.kind(), message, "the next call tries again; to give it up, delete it")
    }

    /// The notice for those that are tried no more.
    pub fn given_up(&self) -> Notice {
        let message = format!(
            "a private sandbox's git directory cannot be carried to {}, and stays in {}",
            self.on_host(),
            self.places()
        );
        Notice::new(NoticeKind::NotCarried, message)
            .with_hint("delete it if you need nothing of it; run git in it only inside a sandbox")
    }

    /// The error for a helper that would not get these git directories.
    pub fn has_changed(&self) -> Error {
        Error::unsupported(
            format!("{} is no longer a repository that can be mounted so", self.on_host()),
            "",
        )
    }
}
