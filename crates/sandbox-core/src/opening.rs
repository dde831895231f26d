//! Opening: attach, wake, replace or create, as the domain decides.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::drift::{Verdict, Wish};
use sandbox_domain::instance::{Started, State};
use sandbox_domain::opening::{self, Cause, Step};
use sandbox_domain::ports::{Engine, Launch};
use sandbox_domain::record::{Known, Record};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use tokio::time::sleep;

use crate::attach::{Attachment, Unreached};
use crate::creation::Preparation;
use crate::locate::Scene;
use crate::task::Task;

/// Each round but the last ends because someone else changed the sandbox, or it was still changing.
const ROUNDS: u32 = 30;

/// One attempt to get a link, which may take several looks.
pub(crate) struct Opening<'a> {
    task: &'a Task,
    /// What this handle last saw. `None` on its first opening.
    last: Option<&'a Record>,
    may_create: bool,
    notices: &'a mut Vec<Notice>,
    pulled: bool,
    failed_wakes: u32,
    cause: Cause,
}

impl<'a> Opening<'a> {
    pub fn new(
        task: &'a Task,
        last: Option<&'a Record>,
        may_create: bool,
        notices: &'a mut Vec<Notice>,
    ) -> Self {
        Self { task, last, may_create, notices, pulled: false, failed_wakes: 0, cause: Cause::Gone }
    }

    pub async fn run(mut self) -> Result<Attachment> {
        for round in 0..ROUNDS {
            let attached = match self.task.call.private {
                true => self.private().await?,
                false => self.long_lived().await?,
            };
            if let Some(attachment) = attached {
                return Ok(attachment);
            }
            sleep(Duration::from_millis(40) * round).await;
        }
        let message = format!(
            "the sandbox {} keeps changing, or something that is not ours has its name",
            self.task.identity.name()
        );
        Err(Error::new(
            ErrorKind::StartFailed,
            message,
            "look at it with the engine's own tools, or use another task",
        ))
    }

    async fn private(&mut self) -> Result<Option<Attachment>> {
        let task = self.task;
        let engine = task.choose(&task.choices.given, self.last.map(|last| &last.stamp)).await?;
        match task.prepare(engine, task.choices.clone(), self.pulled).await? {
            Preparation::Pull(engine, image) => self.pull(&*engine, &image).await,
            Preparation::Ready(prepared) => {
                let attachment = task.create(*prepared, self.notices).await?;
                self.notices.extend(
                    self.last
                        .filter(|_| attachment.is_some())
                        .map(|last| opening::recreated(&last.stamp, &Cause::Gone)),
                );
                Ok(attachment)
            }
        }
    }

    async fn long_lived(&mut self) -> Result<Option<Attachment>> {
        let scene = self.task.look().await?;
        let step = opening::next_step(&scene.found);
        if let Some(known) = step.existing().cloned() {
            match self.wish().judge(&known.stamp)? {
                Verdict::Keep(warning) => self.notices.extend(warning),
                Verdict::Replace(keys) => {
                    self.cause = Cause::Drift(keys);
                    return self.replace(scene, Some(known)).await;
                }
            }
            return self.resume(scene, known).await;
        }
        match step {
            Step::Wait(_) => return Ok(None),
            Step::Discard(known) if !scene.engine.remove(&known.instance.id, false).await? => {
                return Ok(None);
            }
            _ => {}
        }
        self.replace(scene, None).await
    }

    /// `recreate` holds for the first opening alone, or two handles would undo each other for ever.
    fn wish(&self) -> Wish<'a> {
        self.task.wish(self.task.call.recreate && self.last.is_none())
    }

    async fn resume(&mut self, scene: Scene, known: Known) -> Result<Option<Attachment>> {
        let (task, state) = (self.task, known.instance.state);
        let mut id = known.instance.id.clone();
        if state != State::Running {
            let guest = task
                .host
                .guest(known.stamp.choices.given.guest_path.as_deref())
                .or_else(|_| task.host.guest(None))?;
            match scene
                .engine
                .start(&known.instance, &Launch { guest, without: Vec::new() })
                .await?
            {
                Started::Running(running) => id = running,
                Started::Gone => return Ok(None),
                Started::Broken(reason) => return self.failed_to_wake(scene, known, reason).await,
            }
            self.notices.extend((state == State::Paused).then(opening::resumed));
        }
        let Scene { lock, engine, record, found } = scene;
        // Attaching changes nothing, so others need not queue behind it.
        let settled = state == State::Running
            && record.as_ref().is_some_and(|record| record.stamp == known.stamp);
        let lock = (!settled).then_some(lock);
        let attachment = match (task.attach(&engine, &id, &known.stamp).await?, lock) {
            (Ok(attachment), lock) => {
                let outdated =
                    record.as_ref().is_none_or(|record| record.boot != attachment.record.boot);
                match lock {
                    _ if !outdated && engine.records().is_none() => {}
                    Some(_lock) if outdated => task.remember(&*engine, &attachment.record).await?,
                    lock => {
                        let _lock = if let Some(lock) = lock { lock } else { task.lock().await? };
                        self.refresh(&*engine, &attachment.record, outdated).await?;
                    }
                }
                attachment
            }
            (Err(Unreached::Stopped(reason)), Some(lock)) if state != State::Running => {
                return self
                    .failed_to_wake(Scene { lock, engine, record, found }, known, reason)
                    .await;
            }
            (Err(_), _) => return Ok(None),
        };
        let keeps_root = engine.traits().keeps_root;
        let unrecorded_stop =
            (state == State::Stopped).then(|| opening::restarted(&known.stamp, keeps_root));
        self.notices
            .extend(self.loss(record.as_ref(), &attachment, keeps_root).or(unrecorded_stop));
        Ok(Some(attachment))
    }

    /// Brings the record up to date, unless the task was removed or replaced while the lock was not held.
    async fn refresh(&self, engine: &dyn Engine, now: &Record, outdated: bool) -> Result<()> {
        let local = self.task.local_record().await?;
        match engine.records() {
            Some(_) if !outdated && local.as_ref() != Some(now) => {
                self.task.host.save(&self.task.identity.name(), &now.encode()).await
            }
            Some(_) if outdated => self.task.remember(engine, now).await,
            None if local.is_some_and(|local| local.stamp == now.stamp) => {
                self.task.remember(engine, now).await
            }
            _ => Ok(()),
        }
    }

    /// Once may be someone else's stop or kill. Twice is the sandbox's own fault.
    async fn failed_to_wake(
        &mut self,
        scene: Scene,
        known: Known,
        reason: String,
    ) -> Result<Option<Attachment>> {
        self.failed_wakes += 1;
        if self.failed_wakes < 2 {
            return Ok(None);
        }
        self.cause = Cause::CannotStart(reason);
        self.replace(scene, Some(known)).await
    }

    /// Creates the task's sandbox. `old` goes only once its successor is planned and has its image.
    async fn replace(&mut self, scene: Scene, old: Option<Known>) -> Result<Option<Attachment>> {
        let Scene { lock, engine, record, .. } = scene;
        let task = self.task;
        let record = record.filter(|record| record.boot.is_some());
        let previous = old
            .as_ref()
            .map(|old| &old.stamp)
            .or(record.as_ref().or(self.last).map(|record| &record.stamp));
        if let (None, Some(processes)) = (&old, engine.processes()) {
            processes.make_way(&task.identity.name()).await?;
        }
        if previous.is_none() && !self.may_create {
            return Err(task.not_found());
        }
        if let (Some(gone), None) = (previous, &old) {
            self.wish().check_successor_of(gone)?;
        }
        let choices =
            previous.map_or_else(|| task.choices.clone(), |old| self.wish().inherit(&old.choices));
        let same_engine = match previous {
            Some(old) => self.wish().differences(old).is_empty(),
            None => {
                sandbox_domain::choosing::candidates(&choices.given, None, &task.engines.runtimes())
                    .first()
                    == Some(&engine.place().runtime)
                    && task.local_record().await?.is_none()
            }
        };
        let target = if same_engine {
            engine.clone()
        } else {
            task.choose(&choices.given, previous).await?
        };
        let prepared = match task.prepare(target.clone(), choices, self.pulled).await? {
            Preparation::Ready(prepared) => *prepared,
            Preparation::Pull(engine, image) => {
                drop(lock);
                return self.pull(&*engine, &image).await;
            }
        };
        if let Some(old) = &old {
            engine.stop(&old.instance.id).await?;
            engine.remove(&old.instance.id, true).await?;
        }
        // Should we die from here on, this says on which engine to look.
        let announced = record.is_none() || target.place() != engine.place();
        if announced {
            if target.place() != engine.place() {
                task.forget(&*engine).await?;
            }
            let pending = Record {
                stamp: prepared.plan.stamp.clone(),
                endpoint: target.place().endpoint,
                boot: None,
            };
            task.host.save(&task.identity.name(), &pending.encode()).await?;
        }
        let attachment = match task.create(prepared, self.notices).await {
            Ok(Some(attachment)) => attachment,
            Err(error) if announced && self.left_nothing(&target).await => {
                task.host.delete(&task.identity.name()).await?;
                return Err(error);
            }
            other => return other,
        };
        task.remember(&*target, &attachment.record).await?;
        self.notices.extend(previous.map(|old| opening::recreated(old, &self.cause)));
        Ok(Some(attachment))
    }

    async fn left_nothing(&self, engine: &Arc<dyn Engine>) -> bool {
        self.task
            .sandboxes_on(&**engine)
            .await
            .is_ok_and(|found| opening::next_step(&found) == Step::Create)
    }

    async fn pull(&mut self, engine: &dyn Engine, image: &str) -> Result<Option<Attachment>> {
        self.task.pull(engine, image).await?;
        self.pulled = true;
        Ok(None)
    }

    fn loss(
        &self,
        recorded: Option<&Record>,
        now: &Attachment,
        keeps_root: bool,
    ) -> Option<Notice> {
        opening::loss_since(self.last.or(recorded)?, &now.record, keeps_root)
    }
}
