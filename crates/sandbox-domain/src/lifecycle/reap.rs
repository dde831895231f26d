//! What the reaper may remove. [`ReapPolicy::judge`] decides for each sandbox.

use crate::runtime::instance::{OrphanedVolume, State};
use crate::settings::units::TimeSpan;
use crate::state::identity::{Identity, Name};
use crate::state::record::{CreationMetadata, ManagedSandbox};

/// How long the reaper leaves a sandbox that is private, on trial, or was never started.
pub const LEFTOVER_AGE: TimeSpan = TimeSpan::seconds(10 * 60);
/// How often opening a sandbox also starts the reaper.
pub const REAP_INTERVAL: TimeSpan = TimeSpan::seconds(10 * 60);

/// Which sandboxes one run of the reaper covers, and how old they must be.
#[derive(Debug, Clone)]
pub struct ReapPolicy {
    /// `None` is every profile.
    pub profile: Option<Name>,
    pub keep_stopped: TimeSpan,
    /// Replaces both `keep_stopped` and [`LEFTOVER_AGE`].
    pub older_than: Option<TimeSpan>,
}

/// What the reaper does with one sandbox.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ReapVerdict {
    Keep,
    Remove,
    /// It was created long enough ago, but the listing does not say when it stopped.
    AskWhenItStopped,
}

/// The metadata of the sandbox that left this volume behind, if that belonged to `identity`'s owner.
pub fn origin(volume: &OrphanedVolume, identity: &Identity) -> Option<CreationMetadata> {
    CreationMetadata::read(&volume.labels, identity, "volume", &volume.name)?.ok()
}

impl ReapPolicy {
    pub fn covers(&self, metadata: &CreationMetadata) -> bool {
        self.profile.as_ref().is_none_or(|profile| *profile == metadata.profile)
    }

    /// Decides whether to remove a sandbox. `now` is in milliseconds since 1970, as an instance's times are.
    pub fn judge(&self, sandbox: &ManagedSandbox, now: u64) -> ReapVerdict {
        let ManagedSandbox { instance, metadata } = sandbox;
        if !self.covers(metadata) {
            return ReapVerdict::Keep;
        }
        let leftover = !sandbox.is_long_lived() || instance.state == State::Created;
        if !leftover && metadata.works_in_its_root() {
            return ReapVerdict::Keep;
        }
        let age =
            self.older_than.unwrap_or(if leftover { LEFTOVER_AGE } else { self.keep_stopped });
        let old = |time: Option<u64>| {
            time.and_then(|time| now.checked_sub(time)).is_some_and(|passed| passed >= age.0)
        };
        match instance.state {
            State::Created if old(instance.created) => ReapVerdict::Remove,
            State::Stopped if old(instance.finished) => ReapVerdict::Remove,
            State::Stopped if instance.finished.is_none() && old(instance.created) => {
                ReapVerdict::AskWhenItStopped
            }
            _ => ReapVerdict::Keep,
        }
    }
}
