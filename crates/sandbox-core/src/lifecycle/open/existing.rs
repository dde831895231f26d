//! The steps for a sandbox that is there: attaching to it, putting its mounts right, and waking it.

use sandbox_domain::lifecycle::losses::{self, RestartCause};
use sandbox_domain::lifecycle::open::{self, AfterFailedStart};
use sandbox_domain::ports::StartOptions;
use sandbox_domain::runtime::instance::State;
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_domain::{Error, ErrorKind, Result};
use tokio::time::Instant;

use super::{Opening, Round};
use crate::guest::connect::{Attachment, Unreached, attach};
use crate::lifecycle::find::Scene;
use crate::lifecycle::plan::Planner;
use crate::lifecycle::start::{self, Arrival};
use crate::mounts::binds::Mounter;
use crate::stack::boxed;
use crate::state::lock::TaskLock;

impl Opening<'_> {
    pub(super) async fn resume(
        &mut self,
        lock: TaskLock,
        scene: &Scene,
        known: &ManagedSandbox,
    ) -> Result<Round> {
        match known.instance.state {
            State::Running
                if scene.is_recorded(known) && !self.keeps_lock && !self.mends_mounts =>
            {
                // Attaching changes nothing, so others need not queue behind it.
                drop(lock);
                self.attach_as_recorded(scene, known).await
            }
            State::Running => self.attach_and_record(&lock, scene, known).await,
            State::Paused => {
                scene.engine.start(&known.instance, &StartOptions::default()).await?;
                self.news.add(losses::resumed());
                self.keeps_lock = true;
                self.attach_and_record(&lock, scene, known).await
            }
            _ => boxed(|| self.wake(&lock, scene, known)).await,
        }
    }

    async fn attach_as_recorded(&mut self, scene: &Scene, known: &ManagedSandbox) -> Result<Round> {
        let attached = attach(&scene.engine, &known.instance.id, &known.metadata).await?;
        match (attached, &scene.state.seen) {
            (Ok(attachment), Some(seen))
                if (&seen.boot, seen.repairs)
                    == (&attachment.seen.boot, attachment.seen.repairs)
                    && attachment.guest_version >= self.min_guest_version =>
            {
                Ok(Round::Done(Box::new(attachment.with_mounts(seen.mounted.clone()))))
            }
            _ => {
                self.keeps_lock = true;
                Ok(Round::Again)
            }
        }
    }

    async fn attach_and_record(
        &mut self,
        lock: &TaskLock,
        scene: &Scene,
        known: &ManagedSandbox,
    ) -> Result<Round> {
        let mounter = Mounter(self.context);
        let attachment = match attach(&scene.engine, &known.instance.id, &known.metadata).await? {
            Ok(attachment) => attachment,
            Err(Unreached::Damaged(error)) if self.news.cause == RestartCause::Damaged => {
                return Err(error);
            }
            Err(Unreached::Damaged(_)) => {
                return self.stop_for(scene, known, RestartCause::Damaged).await;
            }
            Err(Unreached::Stopped(_) | Unreached::Changed) => return Ok(Round::Again),
        };
        let mounted =
            match scene.state.seen.as_ref().filter(|seen| seen.boot == attachment.seen.boot) {
                Some(seen) => seen.mounted.clone(),
                None => {
                    let binds = mounter.binds_of(&*scene.engine, known).await?;
                    let survey = attachment.survey(binds.iter().map(|bind| &bind.target)).await;
                    mounter
                        .observe(&binds, &survey.map(|survey| survey.files).unwrap_or_default())?
                }
            };
        let attachment = attachment.with_mounts(mounted);
        self.news.record(self.context, lock, scene, None, &attachment).await?;
        if attachment.guest_version < self.min_guest_version {
            open::may_update_guest(&known.metadata, attachment.is_busy().await)?;
            return self.stop_for(scene, known, RestartCause::OutdatedGuest).await;
        }
        if self.mends_mounts {
            return self.mend_mounts(lock, scene, known, attachment).await;
        }
        Ok(Round::Done(Box::new(attachment)))
    }

    /// Only a start mounts anything anew.
    async fn mend_mounts(
        &mut self,
        lock: &TaskLock,
        scene: &Scene,
        known: &ManagedSandbox,
        attachment: Attachment,
    ) -> Result<Round> {
        let mounter = Mounter(self.context);
        let Some((lapsed, is_missing)) = mounter.lapsed(&attachment.seen.mounted)? else {
            return Ok(Round::Done(Box::new(attachment)));
        };
        let cause = RestartCause::Remount(lapsed.bind.named.display().to_string());
        let binds: Vec<_> =
            attachment.seen.mounted.iter().map(|mounted| mounted.bind.clone()).collect();
        if let Err(refusal) = mounter.check(&binds) {
            return self.replace_if_agreed(lock, scene, known, refusal).await;
        }
        if !self.drift_check().may_replace {
            open::may_restart(lapsed, is_missing, &known.metadata, attachment.is_busy().await)?;
        }
        self.stop_for(scene, known, cause).await
    }

    async fn stop_for(
        &mut self,
        scene: &Scene,
        known: &ManagedSandbox,
        cause: RestartCause,
    ) -> Result<Round> {
        scene.engine.stop(&known.instance.id).await?;
        self.news.cause = cause;
        Ok(Round::Again)
    }

    async fn wake(
        &mut self,
        lock: &TaskLock,
        scene: &Scene,
        known: &ManagedSandbox,
    ) -> Result<Round> {
        if let cause @ RestartCause::CannotStart(_) = self.news.cause.clone() {
            return boxed(|| self.replace(lock, scene, known, cause)).await;
        }
        let binds = Mounter(self.context).binds_of(&*scene.engine, known).await?;
        if let Err(refusal) = Mounter(self.context).check(&binds) {
            return self.replace_if_agreed(lock, scene, known, refusal).await;
        }
        if self.news.cause == RestartCause::Unknown && has_expired(scene, known).await? {
            self.news.cause = RestartCause::Expired;
        }
        let failure = match self.start_again(scene, known).await? {
            Arrival::Answered(attachment) => {
                return self.record(lock, scene, Some(known), *attachment).await;
            }
            Arrival::Gone => return Ok(Round::Again),
            Arrival::Failed(reason) => Ok(RestartCause::CannotStart(reason)),
            Arrival::Raced(path) => Err(Error::new(
                ErrorKind::StartFailed,
                format!(
                    "the directories on the way to {path} kept changing while the sandbox started, so its mount could not be trusted"
                ),
                "stop whatever is writing there, another sandbox perhaps, and try again",
            )),
        };
        self.failed_starts.push(Instant::now());
        match open::after_failed_start(self.failed_starts.len(), self.failed_starts[0].elapsed()) {
            AfterFailedStart::RetryIn(pause) => Ok(Round::AgainAfter(pause)),
            AfterFailedStart::TrySuccessor => {
                self.news.cause = failure?;
                Ok(Round::Again)
            }
        }
    }

    pub(super) async fn start_again(
        &mut self,
        scene: &Scene,
        known: &ManagedSandbox,
    ) -> Result<Arrival> {
        let (context, engine) = (self.context, &scene.engine);
        let binds = Mounter(context).binds_of(&**engine, known).await?;
        let mut ready = Mounter(context).prepare(&known.metadata, &binds, &engine.traits())?;
        let guest = Planner(context)
            .guest(&known.metadata.choices.given)
            .or_else(|_| context.host.guest(None))?;
        let launch = StartOptions { guest, without: ready.without.clone() };
        let arrival = start::start(context, engine, known, &launch, &mut ready).await?;
        // A sandbox that exists holds on to its volumes.
        ready.inspection.present.clone_from(&known.metadata.persistent_dirs);
        self.news.add_start(&ready);
        self.has_started = true;
        Ok(arrival)
    }
}

async fn has_expired(scene: &Scene, known: &ManagedSandbox) -> Result<bool> {
    let Some(seen) = scene.state.seen.as_ref().filter(|seen| seen.ends_at.is_some()) else {
        return Ok(false);
    };
    let stopped =
        scene.engine.inspect(&known.instance.id).await?.and_then(|instance| instance.finished);
    Ok(stopped.is_some_and(|stopped| seen.had_expired(stopped)))
}
