//! Decides how to open a task's sandbox: whether to create, attach, wake, retry or restart.

use std::time::Duration;

use crate::mounts::binds::{BindRole, MountedBind};
use crate::plan::Plan;
use crate::runtime::capabilities::RuntimeTraits;
use crate::runtime::instance::State;
use crate::state::record::{CreationMetadata, ManagedSandbox};
use crate::{Error, Result};

/// The pauses between the tries to start a sandbox that has run before.
const RETRY_DELAYS_MS: [u64; 6] = [250, 500, 1000, 2000, 3000, 4000];
/// How long those tries go on. With a successor's trial after them, a caller still has its answer within a minute.
const RETRY_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a trial on a cluster may still be the work of a caller on another machine.
const MAX_TRIAL_MS: u64 = 10 * 60 * 1000;

/// The next thing to do in opening a task.
#[derive(Debug, PartialEq)]
pub enum OpenStep<'a> {
    Create,
    Attach(&'a ManagedSandbox),
    Wake(&'a ManagedSandbox),
    /// Remove one that never ran. Whoever created it has died, or would hold the task's lock.
    Discard(&'a ManagedSandbox),
    /// Wait for one that is being removed, or is in a state that we do not know.
    Wait(&'a ManagedSandbox),
}

/// Chooses the step from the sandboxes that were `found`. The one that is nearest to running counts.
pub fn next_step(found: &[ManagedSandbox]) -> OpenStep<'_> {
    use State::*;
    let preferred = [Running, Starting, Paused, Stopped, Created, Removing, Unknown];
    let Some(best) = preferred.into_iter().find_map(|state| {
        found.iter().find(|sandbox| sandbox.is_long_lived() && sandbox.instance.state == state)
    }) else {
        return OpenStep::Create;
    };
    match best.instance.state {
        Running => OpenStep::Attach(best),
        Starting | Paused | Stopped => OpenStep::Wake(best),
        Created => OpenStep::Discard(best),
        Removing | Unknown | Stored => OpenStep::Wait(best),
    }
}

/// Whether `sandbox` is a trial that its maker has left behind. The task's lock must be held.
pub fn is_abandoned(sandbox: &ManagedSandbox, traits: &RuntimeTraits, now: u64) -> bool {
    let is_old = sandbox.instance.created.is_some_and(|created| created + MAX_TRIAL_MS < now);
    sandbox.is_on_trial() && (!traits.shared_among_hosts || is_old)
}

/// What to do about a sandbox that did not start.
#[derive(Debug, PartialEq)]
pub enum AfterFailedStart {
    RetryIn(Duration),
    /// Try a new sandbox. If that starts where this one does not, the fault is this one's own.
    TrySuccessor,
}

/// Decides whether to try again. `failures` counts this one, and `spent` is the time since the first.
pub fn after_failed_start(failures: usize, spent: Duration) -> AfterFailedStart {
    match RETRY_DELAYS_MS.get(failures.saturating_sub(1)) {
        Some(pause) if spent < RETRY_TIMEOUT => {
            AfterFailedStart::RetryIn(Duration::from_millis(*pause))
        }
        _ => AfterFailedStart::TrySuccessor,
    }
}

/// Whether the old sandbox may run on while its successor is tried, so that a failure costs it nothing.
///
/// Not if the two could want the same port or volume.
pub fn may_overlap(successor: &Plan, traits: &RuntimeTraits) -> bool {
    successor.settings.extra_args.is_empty()
        && successor.entrypoint.is_empty()
        && !traits.exclusive_volumes
}

/// Whether to restart a sandbox one of whose mounts has gone `stale`. An error refuses the command.
///
/// `is_busy` is `None` if its guest cannot say.
pub fn may_restart(
    stale: &MountedBind,
    is_missing: bool,
    metadata: &CreationMetadata,
    is_busy: Option<bool>,
) -> Result<()> {
    // All that still runs is writing into a directory that nobody can reach any more.
    let is_dead = stale.bind.role == BindRole::Durable && is_missing && !metadata.private;
    if is_dead || may_stop_unasked(metadata, is_busy) {
        return Ok(());
    }
    let (named, target) = (stale.bind.named.display(), &stale.bind.target);
    let consequence = match stale.bind.role {
        BindRole::Git | BindRole::Worktrees | BindRole::ReadOnlyForGit => {
            format!("`protect_git` no longer covers {target}")
        }
        BindRole::Guard | BindRole::Hidden => format!("{target} is no longer protected"),
        _ => format!("the sandbox still has the old one at {target}"),
    };
    let hint = if metadata.private {
        "close this sandbox, and open another"
    } else {
        "use {stop}, which ends its processes and empties its directories in memory; the next command mounts it anew"
    };
    Err(Error::invalid(
        format!("{named} has changed on the host since the sandbox started, and {consequence}"),
        hint,
    ))
}

/// Whether a sandbox may be restarted without its user's consent: only if that costs no more than an idle stop.
fn may_stop_unasked(metadata: &CreationMetadata, is_busy: Option<bool>) -> bool {
    let stops_when_idle =
        metadata.outlasts_a_stop() && metadata.effective().idle_timeout.limit().is_some();
    stops_when_idle && is_busy == Some(false)
}

/// Whether to restart a sandbox whose guest is too old for a call, so that it gets the current one. An error refuses the call.
pub fn may_update_guest(metadata: &CreationMetadata, is_busy: Option<bool>) -> Result<()> {
    if may_stop_unasked(metadata, is_busy) { Ok(()) } else { Err(outdated_guest(metadata)) }
}

/// The error for a call that the sandbox's running guest is too old for.
pub fn outdated_guest(metadata: &CreationMetadata) -> Error {
    let hint = if metadata.private {
        "close this sandbox, and open another"
    } else if metadata.choices.given.guest_path.is_some() {
        "build the guest that `guest_path` names anew, and use {stop}"
    } else if metadata.outlasts_a_stop() {
        "use {stop}, which ends its processes and keeps its files; the next call starts it with the current guest"
    } else {
        "copy out what you need, since its directories are in memory, and use {stop}; the next call starts it with the current guest"
    };
    Error::unsupported(
        "the sandbox runs the guest of an earlier release, which cannot do this",
        hint,
    )
}

impl std::fmt::Display for OpenStep<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (verb, ManagedSandbox { instance, .. }) = match self {
            Self::Create => return f.write_str("create"),
            Self::Attach(sandbox) => ("attach to", sandbox),
            Self::Wake(sandbox) => ("wake", sandbox),
            Self::Discard(sandbox) => ("discard", sandbox),
            Self::Wait(sandbox) => ("wait for", sandbox),
        };
        write!(f, "{verb} {} ({})", instance.name, instance.state)
    }
}
