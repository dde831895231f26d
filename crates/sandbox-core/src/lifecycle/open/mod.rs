//! Opening: attach, wake, replace or create, as the domain decides.

mod existing;
mod new;

use std::time::Duration;

use sandbox_domain::lifecycle::drift::{DriftCheck, DriftVerdict};
use sandbox_domain::lifecycle::losses::RestartCause;
use sandbox_domain::lifecycle::open::{self, OpenStep};
use sandbox_domain::runtime::rlimits;
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use tokio::time::{Instant, sleep};

use super::find;
use super::plan::ImageToPull;
use super::remove::remove_trial;
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::guest::relay_client::through_relay;
use crate::snapshot::recover::recover;
use crate::stack::boxed;
use crate::state::lock::{EngineSlot, retry_delay};
use crate::state::locked_task::LockedTask;
use crate::state::notices::OpenNotices;
use crate::state::records;

/// How often an opening tries. Each retry is because someone else changed the sandbox, or it was still changing.
const MAX_ATTEMPTS: u32 = 30;

/// What to do if the task has no sandbox.
#[derive(Clone, Copy, PartialEq)]
pub enum IfAbsent {
    Create,
    /// Only a sandbox that vanished comes back. A task that was removed, or never was, is `not_found`.
    CreateIfRecorded,
}

/// How one attempt to open the task ended.
enum Attempt {
    Done(Box<Attachment>),
    Retry,
    /// Wait first, holding neither the lock nor an engine slot.
    RetryAfter(Duration),
    RetryAfterPull(ImageToPull),
}

/// The work of getting a link to a task's sandbox, which may take several attempts. Start at [`run`](Self::run).
pub struct Opening<'a> {
    context: &'a Context,
    /// What this handle had before. `None` on its first opening.
    last: Option<&'a Attachment>,
    if_absent: IfAbsent,
    /// Whether a running sandbox's mounts are to be checked, and put right.
    checks_mounts: bool,
    /// Set once a running sandbox has turned out not to be as recorded.
    keeps_lock: bool,
    needs_shell: bool,
    /// The oldest version of the guest that will do.
    min_guest_version: u32,
    has_pulled: bool,
    has_started: bool,
    /// When each try to start the old sandbox failed.
    failed_starts: Vec<Instant>,
    notices: OpenNotices,
}

impl<'a> Opening<'a> {
    pub fn new(context: &'a Context, last: Option<&'a Attachment>, if_absent: IfAbsent) -> Self {
        Self {
            context,
            last,
            if_absent,
            checks_mounts: context.call.recreate && last.is_none(),
            keeps_lock: false,
            needs_shell: true,
            min_guest_version: 1,
            has_pulled: false,
            has_started: false,
            failed_starts: Vec::new(),
            notices: OpenNotices::default(),
        }
    }

    pub fn checking_mounts(self) -> Self {
        Self { checks_mounts: true, ..self }
    }

    /// Accepts a sandbox with no shell, for work that runs no command, such as undoing one that deleted the shell.
    pub fn with_or_without_shell(self) -> Self {
        Self { needs_shell: false, ..self }
    }

    /// Restarts an idle sandbox whose guest is older than `version`, and refuses any other that has one.
    pub fn needing_guest(self, version: u32) -> Self {
        Self { min_guest_version: version, ..self }
    }

    /// Opens the sandbox. Also returns the notices for this caller.
    pub async fn run(mut self) -> Result<(Attachment, Vec<Notice>)> {
        let attachment = self.attempt_until_done().await?;
        if attachment.guest_version < self.min_guest_version {
            return Err(open::outdated_guest(&attachment.record.metadata));
        }
        if self.needs_shell {
            attachment.require_shell()?;
        }
        let mut notices = self.notices.for_caller(self.context, self.last, &attachment);
        let service = attachment.record.metadata.choices.given.service();
        // Low limits that a service has asked for are no surprise.
        if service.is_none_or(|service| service.ulimits.is_empty())
            && let Some(processes) =
                attachment.engine.as_ref().and_then(|engine| engine.processes())
        {
            let has_started = self.has_started && !self.context.call.private;
            notices
                .extend(rlimits::notice(&processes.resource_limits(&attachment.id), has_started));
        }
        notices.extend(attachment.warnings(&self.context.call.protected));
        Ok((attachment, notices))
    }

    async fn attempt_until_done(&mut self) -> Result<Attachment> {
        for number in 0..MAX_ATTEMPTS {
            let attempt = if self.context.call.private {
                boxed(|| self.private()).await?
            } else {
                boxed(|| self.with_engine_slot()).await?
            };
            match attempt {
                Attempt::Done(attachment) => return Ok(*attachment),
                Attempt::Retry => sleep(Duration::from_millis(40) * number).await,
                Attempt::RetryAfter(pause) => sleep(pause).await,
                Attempt::RetryAfterPull(ImageToPull { engine, image, platform }) => {
                    if let Some(images) = engine.images() {
                        let progress = self.context.call.progress.clone();
                        images.pull(&image, platform.as_ref(), progress).await?;
                    }
                    self.has_pulled = true;
                }
            }
        }
        let name = self.context.identity.name();
        Err(Error::new(
            ErrorKind::StartFailed,
            format!(
                "the sandbox {name} or a directory that it mounts keeps changing, or something that is not ours has its name"
            ),
            "look at it with the engine's own tools, or use another task",
        ))
    }

    /// This opening's check for drift. `recreate` holds for a handle's first alone, or two handles would undo each other for ever.
    fn drift_check(&self) -> DriftCheck<'a> {
        self.context.drift_check(self.context.call.recreate && self.last.is_none())
    }

    /// Makes one attempt once an engine slot is free, unless a relay comes up meanwhile.
    async fn with_engine_slot(&mut self) -> Result<Attempt> {
        let context = self.context;
        let runtime = records::load_local(context).await?.map(|record| record.metadata.runtime);
        if context.runtime_is(runtime, |traits| traits.has_no_daemon) {
            return boxed(|| self.long_lived(true)).await;
        }
        // An opening that fails at once must not leave a state directory behind.
        if context.host.identify(context.host.state_dir())?.is_none() {
            return boxed(|| self.long_lived(false)).await;
        }
        let mut waiting_since = None;
        loop {
            if let Some(_slot) = EngineSlot::try_take(context, waiting_since) {
                return boxed(|| self.long_lived(true)).await;
            }
            let since = *waiting_since.get_or_insert_with(Instant::now);
            sleep(retry_delay(since, Duration::from_millis(400))).await;
            if !self.checks_mounts
                && let Some(attachment) = through_relay(context).await
                && attachment.guest_version >= self.min_guest_version
            {
                return Ok(Attempt::Done(Box::new(attachment)));
            }
        }
    }

    /// Makes one attempt under the task's lock: clears up after callers that died, and then takes the domain's next step.
    async fn long_lived(&mut self, has_slot: bool) -> Result<Attempt> {
        let task = find::lock_task(self.context).await?;
        let engine = &task.engine;
        let (traits, now) = (engine.traits(), self.context.host.now());
        for successor in
            task.found.iter().filter(|sandbox| open::is_abandoned(sandbox, &traits, now))
        {
            remove_trial(&**engine, successor).await?;
        }
        if let Some(notices) = boxed(|| recover(self.context, &task)).await? {
            notices.into_iter().for_each(|notice| self.notices.add_recorded(notice));
            return Ok(Attempt::Retry);
        }
        let step = open::next_step(&task.found);
        tracing::debug!(%step, "decided how to open the task");
        match step {
            OpenStep::Wait(_) => Ok(Attempt::Retry),
            // Another caller has made it meanwhile, and many may be waiting with us.
            OpenStep::Attach(_) if !has_slot => Ok(Attempt::Retry),
            OpenStep::Discard(sandbox) if !engine.remove(&sandbox.instance.id, false).await? => {
                Ok(Attempt::Retry)
            }
            OpenStep::Discard(_) | OpenStep::Create => boxed(|| self.create(&task)).await,
            OpenStep::Attach(sandbox) | OpenStep::Wake(sandbox) => {
                let sandbox = &sandbox.clone();
                match self.judge_drift(sandbox)? {
                    DriftVerdict::Replace(keys) => {
                        boxed(|| self.replace(&task, sandbox, RestartCause::Drift(keys))).await
                    }
                    DriftVerdict::Keep if self.drift_check().may_replace => {
                        boxed(|| self.resume_or_take_new_image(task, sandbox)).await
                    }
                    DriftVerdict::Keep => boxed(|| self.resume(task, sandbox)).await,
                }
            }
        }
    }

    /// Compares `sandbox` with the call's settings, and logs any drift.
    fn judge_drift(&self, sandbox: &ManagedSandbox) -> Result<DriftVerdict> {
        let verdict = self.drift_check().judge(&sandbox.metadata);
        if verdict != Ok(DriftVerdict::Keep) {
            let differences = self.drift_check().describe(&sandbox.metadata);
            let may_replace = verdict.is_ok();
            tracing::debug!(?differences, may_replace, "the sandbox has drifted from the settings");
        }
        verdict
    }

    /// Ends the opening by recording its boot. `old` is the sandbox that was restarted or replaced.
    async fn record(
        &mut self,
        task: &LockedTask,
        old: Option<&ManagedSandbox>,
        attachment: Attachment,
    ) -> Result<Attempt> {
        self.notices.record(self.context, task, old, &attachment).await?;
        Ok(Attempt::Done(Box::new(attachment)))
    }
}
