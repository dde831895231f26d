//! What is removed with a task.

use std::path::Path;

use crate::Result;
use crate::mounts::volumes::{Volume, VolumeSource};
use crate::settings::{Given, Network, Tag};
use crate::state::record::ManagedSandbox;

/// Where the sandbox that purges a task's directory mounts it.
pub const PURGE_TARGET: &str = "/purged";

/// Whether a task's durable directories are removed with its sandbox.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Removal {
    KeepDirectories,
    Purge,
}

impl Removal {
    /// Whether `sandbox` is removed. A private one is left to its owner, unless it uses the directories that are purged.
    pub fn takes(self, sandbox: &ManagedSandbox) -> bool {
        !sandbox.metadata.private
            || (self == Self::Purge && sandbox.metadata.effective().persistent)
    }
}

/// The settings for a sandbox that purges `dir`. It can delete what the root of a sandbox `made_with` those left there.
pub fn purge_settings(dir: &Path, made_with: &Given) -> Result<Given> {
    let volume = Volume {
        source: VolumeSource::Host(dir.into()),
        target: PURGE_TARGET.parse()?,
        read_only: false,
        relabel: None,
    };
    Ok(Given {
        runtime: made_with.runtime,
        image: made_with.image.clone(),
        platform: made_with.platform.clone(),
        network: Some(Network::Off),
        volumes: Some([volume].into()),
        // The git directories in it are a sandbox's, and go too.
        protect_git: Some(false),
        ..made_with.only(|setting| setting.is(Tag::ReachesEngine))
    })
}
