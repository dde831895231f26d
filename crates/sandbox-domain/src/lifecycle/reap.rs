//! Which leftovers may be removed.

use crate::runtime::instance::{State, Stray};
use crate::settings::units::Span;
use crate::state::identity::{Identity, Name};
use crate::state::record::{Known, Stamp};

/// For private sandboxes and those that never started.
pub const LEFTOVER_AGE: Span = Span::seconds(10 * 60);
/// How often opening a sandbox also starts a sweep.
pub const SWEEP_INTERVAL: Span = Span::seconds(10 * 60);

#[derive(Debug, Clone)]
pub struct Sweep {
    /// `None` is every profile.
    pub profile: Option<Name>,
    pub keep_stopped: Span,
    pub older_than: Option<Span>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Keep,
    Take,
    /// It was created long enough ago, but the listing does not say when it stopped.
    AskWhenItStopped,
}

/// How the sandbox that left this volume was made, if that was one of `identity`'s owner's.
pub fn origin(stray: &Stray, identity: &Identity) -> Option<Stamp> {
    Stamp::read(&stray.labels, identity, "volume", &stray.name)?.ok()
}

impl Sweep {
    pub fn covers(&self, stamp: &Stamp) -> bool {
        self.profile.as_ref().is_none_or(|profile| *profile == stamp.profile)
    }

    /// `now` is in milliseconds since 1970, as an instance's times are.
    pub fn judge(&self, known: &Known, now: u64) -> Verdict {
        let Known { instance, stamp } = known;
        if !self.covers(stamp) {
            return Verdict::Keep;
        }
        let leftover = !known.is_the_tasks() || instance.state == State::Created;
        if !leftover && stamp.works_in_its_root() {
            return Verdict::Keep;
        }
        let age =
            self.older_than.unwrap_or(if leftover { LEFTOVER_AGE } else { self.keep_stopped });
        let old = |time: Option<u64>| {
            time.and_then(|time| now.checked_sub(time)).is_some_and(|passed| passed >= age.0)
        };
        match instance.state {
            State::Created if old(instance.created) => Verdict::Take,
            State::Stopped if old(instance.finished) => Verdict::Take,
            State::Stopped if instance.finished.is_none() && old(instance.created) => {
                Verdict::AskWhenItStopped
            }
            _ => Verdict::Keep,
        }
    }
}
