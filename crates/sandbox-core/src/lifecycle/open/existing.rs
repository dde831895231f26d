//! The steps for a sandbox that is there: attaching to it, putting its mounts right, and waking it.

use sandbox_domain::lifecycle::losses::{self, RestartCause};
use sandbox_domain::lifecycle::open::{self, AfterFailedStart};
use sandbox_domain::ports::StartOptions;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::{Attempt, Opening};
use crate::guest::attachment::Attachment;
use crate::guest::connect::{AttachOutcome, attach};
use crate::lifecycle::plan;
use crate::lifecycle::start::{self, StartOutcome};
use crate::mounts::binds;
use crate::stack::boxed;
use crate::state::locked_task::LockedTask;

impl Opening<'_> {
    /// Attaches to a sandbox that is to be kept, unpausing or waking it first if need be.
    pub(super) async fn resume(
        &mut self,
        task: LockedTask,
        sandbox: &ManagedSandbox,
    ) -> Result<Attempt> {
        match sandbox.instance.state {
            State::Running
                if task.is_recorded(sandbox) && !self.keeps_lock && !self.checks_mounts =>
            {
                self.attach_as_recorded(task, sandbox).await
            }
            State::Running => self.attach_and_record(&task, sandbox).await,
            State::Paused => {
                task.engine.start(&sandbox.instance, &StartOptions::default()).await?;
                self.notices.add(losses::resumed());
                self.keeps_lock = true;
                self.attach_and_record(&task, sandbox).await
            }
            _ => boxed(|| self.wake(&task, sandbox)).await,
        }
    }

    /// Attaches without the lock, and asks for a retry with it unless the boot is the recorded one.
    async fn attach_as_recorded(
        &mut self,
        task: LockedTask,
        sandbox: &ManagedSandbox,
    ) -> Result<Attempt> {
        // Attaching changes nothing, so others need not queue behind it.
        drop(task.lock);
        let outcome = attach(&task.engine, &sandbox.instance.id, &sandbox.metadata).await?;
        if let (AttachOutcome::Attached(attachment), Some(seen)) = (outcome, task.state.seen)
            && (&seen.boot, seen.repairs) == (&attachment.seen.boot, attachment.seen.repairs)
            && attachment.guest_version >= self.min_guest_version
        {
            return Ok(Attempt::Done(Box::new(attachment.with_mounts(seen.mounted))));
        }
        self.keeps_lock = true;
        Ok(Attempt::Retry)
    }

    /// Attaches under the lock, records the boot, and restarts the sandbox if its guest or its mounts need that.
    async fn attach_and_record(
        &mut self,
        task: &LockedTask,
        sandbox: &ManagedSandbox,
    ) -> Result<Attempt> {
        let attachment = match attach(&task.engine, &sandbox.instance.id, &sandbox.metadata).await?
        {
            AttachOutcome::Attached(attachment) => *attachment,
            AttachOutcome::Damaged(error) if self.notices.cause == RestartCause::Damaged => {
                return Err(error);
            }
            AttachOutcome::Damaged(_) => {
                return self.stop_for(task, sandbox, RestartCause::Damaged).await;
            }
            AttachOutcome::Stopped(_) | AttachOutcome::Changed => return Ok(Attempt::Retry),
        };
        let seen = task.state.seen.as_ref().filter(|seen| seen.boot == attachment.seen.boot);
        let mounted = if let Some(seen) = seen {
            seen.mounted.clone()
        } else {
            let binds = binds::of_sandbox(self.context, &*task.engine, sandbox).await?;
            let survey = attachment.inspect(binds.iter().map(|bind| &bind.target)).await;
            let inside = survey.map(|survey| survey.files).unwrap_or_default();
            binds::observe(self.context, &binds, &inside)?
        };
        let attachment = attachment.with_mounts(mounted);
        self.notices.record(self.context, task, None, &attachment).await?;
        if attachment.guest_version < self.min_guest_version {
            open::may_update_guest(&sandbox.metadata, attachment.is_busy().await)?;
            return self.stop_for(task, sandbox, RestartCause::OutdatedGuest).await;
        }
        if self.checks_mounts {
            return self.remount(task, sandbox, attachment).await;
        }
        Ok(Attempt::Done(Box::new(attachment)))
    }

    /// Restarts the sandbox if a mount has gone stale, since only a start mounts anything anew.
    ///
    /// A caller that has agreed to a replacement gets only this restart, even if the sandbox is busy. A durable
    /// directory that was deleted comes back empty. A source that is missing, or that leads elsewhere, is an error and
    /// loses nothing, unless the caller has agreed to a replacement.
    async fn remount(
        &mut self,
        task: &LockedTask,
        sandbox: &ManagedSandbox,
        attachment: Attachment,
    ) -> Result<Attempt> {
        let Some((stale, is_missing)) = binds::find_stale(self.context, &attachment.seen.mounted)?
        else {
            return Ok(Attempt::Done(Box::new(attachment)));
        };
        let cause = RestartCause::Remount(stale.bind.named.display().to_string());
        let binds: Vec<_> =
            attachment.seen.mounted.iter().map(|mounted| mounted.bind.clone()).collect();
        if let Err(refusal) = binds::check(self.context, &binds) {
            return self.replace_if_agreed(task, sandbox, refusal).await;
        }
        if !self.drift_check().may_replace {
            open::may_restart(stale, is_missing, &sandbox.metadata, attachment.is_busy().await)?;
        }
        self.stop_for(task, sandbox, cause).await
    }

    /// Stops the sandbox, so that the next attempt wakes it.
    async fn stop_for(
        &mut self,
        task: &LockedTask,
        sandbox: &ManagedSandbox,
        cause: RestartCause,
    ) -> Result<Attempt> {
        tracing::debug!(?cause, "restarting the sandbox");
        task.engine.stop(&sandbox.instance.id).await?;
        self.notices.cause = cause;
        Ok(Attempt::Retry)
    }

    /// Starts a stopped sandbox. One that keeps failing to start is replaced.
    async fn wake(&mut self, task: &LockedTask, sandbox: &ManagedSandbox) -> Result<Attempt> {
        if let cause @ RestartCause::CannotStart(_) = self.notices.cause.clone() {
            return boxed(|| self.replace(task, sandbox, cause)).await;
        }
        let binds = binds::of_sandbox(self.context, &*task.engine, sandbox).await?;
        if let Err(refusal) = binds::check(self.context, &binds) {
            return self.replace_if_agreed(task, sandbox, refusal).await;
        }
        if self.notices.cause == RestartCause::Unknown && has_expired(task, sandbox).await? {
            self.notices.cause = RestartCause::Expired;
        }
        let failure = match self.start_again(task, sandbox).await? {
            StartOutcome::Answered(attachment) => {
                return self.record(task, Some(sandbox), *attachment).await;
            }
            StartOutcome::Gone => return Ok(Attempt::Retry),
            StartOutcome::Failed(reason) => Ok(RestartCause::CannotStart(reason)),
            StartOutcome::Raced(path) => Err(Error::new(
                ErrorKind::StartFailed,
                format!(
                    "the directories on the way to {path} kept changing while the sandbox started, so its mount could not be trusted"
                ),
                "stop whatever is writing there, another sandbox perhaps, and try again",
            )),
        };
        self.failed_starts.push(Instant::now());
        let next =
            open::after_failed_start(self.failed_starts.len(), self.failed_starts[0].elapsed());
        tracing::debug!(failure = ?failure.as_ref().map_err(Error::message), ?next, "the sandbox did not start");
        match next {
            AfterFailedStart::RetryIn(pause) => Ok(Attempt::RetryAfter(pause)),
            AfterFailedStart::TrySuccessor => {
                self.notices.cause = failure?;
                Ok(Attempt::Retry)
            }
        }
    }

    pub(super) async fn start_again(
        &mut self,
        task: &LockedTask,
        sandbox: &ManagedSandbox,
    ) -> Result<StartOutcome> {
        let (context, engine) = (self.context, &task.engine);
        let binds = binds::of_sandbox(context, &**engine, sandbox).await?;
        let mut mounts = binds::prepare(context, &sandbox.metadata, &binds, &engine.traits())?;
        let guest = match plan::guest_program(context, &sandbox.metadata.choices.given) {
            Ok(guest) => guest,
            Err(_) if engine.traits().runs_elsewhere => context.host.guest(None)?,
            // Its own guest may be for another architecture, so it keeps the one that it has.
            Err(_) => Default::default(),
        };
        let options = StartOptions { guest, without: mounts.without.clone() };
        let outcome = start::start(context, engine, sandbox, &options, &mut mounts).await?;
        // A sandbox that exists holds on to its volumes.
        mounts.inspection.present.clone_from(&sandbox.metadata.persistent_dirs);
        self.notices.add_start(&mounts);
        self.has_started = true;
        Ok(outcome)
    }
}

/// Whether the sandbox stopped because it had reached its `max_lifetime`.
async fn has_expired(task: &LockedTask, sandbox: &ManagedSandbox) -> Result<bool> {
    let Some(seen) = task.state.seen.as_ref().filter(|seen| seen.ends_at.is_some()) else {
        return Ok(false);
    };
    let stopped =
        task.engine.inspect(&sandbox.instance.id).await?.and_then(|instance| instance.finished);
    Ok(stopped.is_some_and(|stopped| seen.had_expired(stopped)))
}
