//! Opening: attach, wake, replace or create, as the domain decides.

use std::sync::Arc;
use std::time::Duration;

use sandbox_domain::choosing::candidates;
use sandbox_domain::drift::{Verdict, Wish};
use sandbox_domain::instance::State;
use sandbox_domain::losses::{self, Cause};
use sandbox_domain::opening::{self, AfterFailedStart, Step};
use sandbox_domain::ports::{Engine, Launch};
use sandbox_domain::record::{Known, Record, Stamp};
use sandbox_domain::settings::Choices;
use sandbox_domain::{Error, ErrorKind, Notice, Result, hermes_cache, inherited};
use tokio::time::{Instant, sleep};

use super::attach::{Attachment, Unreached, attach};
use super::finding::{Finder, Scene};
use super::locking::{TaskLock, Turn, pause};
use super::making::{Made, Maker, Preparation, Prepared};
use super::mounting::Mounter;
use super::news::News;
use super::paths::Paths;
use super::recording::Recorder;
use super::replacing::Trial;
use super::shortcut::through_relay;
use super::starting::{self, Arrival};
use crate::context::Context;

/// Each round but the last ends because someone else changed the sandbox, or it was still changing.
const ROUNDS: u32 = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum IfAbsent {
    Create,
    /// Only a sandbox that vanished comes back. A task that was removed, or never was, is `not_found`.
    CreateIfRecorded,
}

/// How one look at the task ended.
enum Round {
    Done(Box<Attachment>),
    Again,
    /// Without the lock, and without a turn.
    AgainAfter(Duration),
    AgainAfterPulling(Arc<dyn Engine>, String),
}

/// One attempt to get a link, which may take several rounds.
pub struct Opening<'a> {
    context: &'a Context,
    /// What this handle had before. `None` on its first opening.
    last: Option<&'a Attachment>,
    if_absent: IfAbsent,
    /// Whether a running sandbox's mounts are to be checked, and put right.
    mends_mounts: bool,
    /// Set once a running sandbox has turned out not to be as recorded.
    keeps_lock: bool,
    has_pulled: bool,
    has_started: bool,
    /// When each try to start the old sandbox failed.
    failed_starts: Vec<Instant>,
    news: News,
}

impl<'a> Opening<'a> {
    pub fn new(context: &'a Context, last: Option<&'a Attachment>, if_absent: IfAbsent) -> Self {
        Self {
            context,
            last,
            if_absent,
            mends_mounts: context.call.recreate && last.is_none(),
            keeps_lock: false,
            has_pulled: false,
            has_started: false,
            failed_starts: Vec::new(),
            news: News::default(),
        }
    }

    pub fn mending_mounts(self) -> Self {
        Self { mends_mounts: true, ..self }
    }

    /// Also gives what this caller must be told.
    pub async fn run(mut self) -> Result<(Attachment, Vec<Notice>)> {
        let attachment = self.rounds().await?;
        let mut notices = self.news.for_caller(self.context, self.last, &attachment);
        if let Some(processes) = attachment.engine.as_ref().and_then(|engine| engine.processes()) {
            notices.extend(inherited::notice(
                &processes.ceilings(&attachment.id),
                self.has_started && !self.context.call.private,
            ));
        }
        notices.extend(hermes_cache::warning(
            &attachment.record.stamp.choices.given,
            &attachment.seen.mounted,
        ));
        Ok((attachment, notices))
    }

    async fn rounds(&mut self) -> Result<Attachment> {
        for number in 0..ROUNDS {
            let round = if self.context.call.private {
                self.private().await?
            } else {
                self.in_turn().await?
            };
            match round {
                Round::Done(attachment) => return Ok(*attachment),
                Round::Again => sleep(Duration::from_millis(40) * number).await,
                Round::AgainAfter(pause) => sleep(pause).await,
                Round::AgainAfterPulling(engine, image) => {
                    if let Some(images) = engine.images() {
                        images.pull(&image, self.context.call.progress.clone()).await?;
                    }
                    self.has_pulled = true;
                }
            }
        }
        let name = self.context.identity.name();
        Err(Error::new(
            ErrorKind::StartFailed,
            format!(
                "the sandbox {name} or a folder that it mounts keeps changing, or something that is not ours has its name"
            ),
            "look at it with the engine's own tools, or use another task",
        ))
    }

    /// `recreate` holds for the first opening alone, or two handles would undo each other for ever.
    fn wish(&self) -> Wish<'a> {
        self.context.wish(self.context.call.recreate && self.last.is_none())
    }

    async fn private(&mut self) -> Result<Round> {
        let (context, previous) = (self.context, self.last.map(|last| &last.record.stamp));
        let engine = Finder(context).engine_for_new(&context.choices.given, previous).await?;
        let prepared = match Maker(context)
            .prepare(engine.clone(), context.choices.clone(), self.has_pulled)
            .await?
        {
            Preparation::Pull(image) => return Ok(Round::AgainAfterPulling(engine, image)),
            Preparation::Ready(prepared) => *prepared,
        };
        let Some((made, attachment)) = self.create_and_start(prepared).await? else {
            return Ok(Round::Again);
        };
        self.news.add_start(&made.ready);
        Ok(Round::Done(Box::new(attachment)))
    }

    /// Waits for a turn at the engine, unless a relay comes up meanwhile.
    async fn in_turn(&mut self) -> Result<Round> {
        let context = self.context;
        let runtime = Recorder(context).local_record().await?.map(|record| record.stamp.runtime);
        if runtime
            .and_then(|runtime| context.traits_of(runtime))
            .is_some_and(|traits| traits.direct)
        {
            return self.long_lived(true).await;
        }
        // An opening that fails at once must not leave a state folder behind.
        if context.host.identify(context.host.state_dir())?.is_none() {
            return self.long_lived(false).await;
        }
        let mut waiting_since = None;
        loop {
            if let Some(_turn) = Turn::try_take(context, waiting_since) {
                return self.long_lived(true).await;
            }
            sleep(pause(
                *waiting_since.get_or_insert_with(Instant::now),
                Duration::from_millis(400),
            ))
            .await;
            if !self.mends_mounts
                && let Some(attachment) = through_relay(context).await
            {
                return Ok(Round::Done(Box::new(attachment)));
            }
        }
    }

    async fn long_lived(&mut self, has_turn: bool) -> Result<Round> {
        let (lock, scene) = Finder(self.context).lock_and_survey().await?;
        let (engine, now) = (&scene.engine, self.context.host.now());
        for trial in
            scene.found.iter().filter(|known| opening::is_abandoned(known, &engine.traits(), now))
        {
            engine.remove(&trial.instance.id, true).await?;
        }
        match opening::next_step(&scene.found) {
            Step::Wait(_) => Ok(Round::Again),
            // Another caller has made it meanwhile, and many may be waiting with us.
            Step::Attach(_) if !has_turn => Ok(Round::Again),
            Step::Discard(known) if !engine.remove(&known.instance.id, false).await? => {
                Ok(Round::Again)
            }
            Step::Discard(_) | Step::Create => self.create(&lock, &scene).await,
            Step::Attach(known) | Step::Wake(known) => match self.wish().judge(&known.stamp)? {
                Verdict::Replace(keys) => {
                    self.replace(&lock, &scene, known, Cause::Drift(keys)).await
                }
                Verdict::Keep => self.resume(lock, &scene, known).await,
            },
        }
    }

    async fn resume(&mut self, lock: TaskLock, scene: &Scene, known: &Known) -> Result<Round> {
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
                scene.engine.start(&known.instance, &Launch::default()).await?;
                self.news.add(losses::resumed());
                self.keeps_lock = true;
                self.attach_and_record(&lock, scene, known).await
            }
            _ => self.wake(&lock, scene, known).await,
        }
    }

    async fn attach_as_recorded(&mut self, scene: &Scene, known: &Known) -> Result<Round> {
        let attached = attach(&scene.engine, &known.instance.id, &known.stamp).await?;
        match (attached, &scene.state.seen) {
            (Ok(attachment), Some(seen))
                if (&seen.boot, seen.mends) == (&attachment.seen.boot, attachment.seen.mends) =>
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
        known: &Known,
    ) -> Result<Round> {
        let mounter = Mounter(self.context);
        let attachment = match attach(&scene.engine, &known.instance.id, &known.stamp).await? {
            Ok(attachment) => attachment,
            Err(Unreached::Damaged(error)) if self.news.cause == Cause::Damaged => {
                return Err(error);
            }
            Err(Unreached::Damaged(_)) => return self.stop_for(scene, known, Cause::Damaged).await,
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
        known: &Known,
        attachment: Attachment,
    ) -> Result<Round> {
        let mounter = Mounter(self.context);
        let Some((lapsed, is_missing)) = mounter.lapsed(&attachment.seen.mounted)? else {
            return Ok(Round::Done(Box::new(attachment)));
        };
        let cause = Cause::Remount(lapsed.bind.named.display().to_string());
        let binds: Vec<_> =
            attachment.seen.mounted.iter().map(|mounted| mounted.bind.clone()).collect();
        if let Err(refusal) = mounter.check(&binds) {
            return self.replace_if_agreed(lock, scene, known, refusal).await;
        }
        if !self.wish().may_replace {
            let is_busy = attachment.survey([].iter()).await.map(|survey| survey.busy);
            opening::may_restart(lapsed, is_missing, &known.stamp, is_busy)?;
        }
        self.stop_for(scene, known, cause).await
    }

    async fn stop_for(&mut self, scene: &Scene, known: &Known, cause: Cause) -> Result<Round> {
        scene.engine.stop(&known.instance.id).await?;
        self.news.cause = cause;
        Ok(Round::Again)
    }

    async fn wake(&mut self, lock: &TaskLock, scene: &Scene, known: &Known) -> Result<Round> {
        if let cause @ Cause::CannotStart(_) = self.news.cause.clone() {
            return self.replace(lock, scene, known, cause).await;
        }
        let binds = Mounter(self.context).binds_of(&*scene.engine, known).await?;
        if let Err(refusal) = Mounter(self.context).check(&binds) {
            return self.replace_if_agreed(lock, scene, known, refusal).await;
        }
        let failure = match self.start_again(scene, known).await? {
            Arrival::Answered(attachment) => {
                return self.record(lock, scene, Some(known), *attachment).await;
            }
            Arrival::Gone => return Ok(Round::Again),
            Arrival::Failed(reason) => Ok(Cause::CannotStart(reason)),
            Arrival::Raced(path) => Err(Error::new(
                ErrorKind::StartFailed,
                format!(
                    "the folders on the way to {path} kept changing while the sandbox started, so its mount could not be trusted"
                ),
                "stop whatever is writing there, another sandbox perhaps, and try again",
            )),
        };
        self.failed_starts.push(Instant::now());
        match opening::after_failed_start(self.failed_starts.len(), self.failed_starts[0].elapsed())
        {
            AfterFailedStart::RetryIn(pause) => Ok(Round::AgainAfter(pause)),
            AfterFailedStart::TrySuccessor => {
                self.news.cause = failure?;
                Ok(Round::Again)
            }
        }
    }

    async fn start_again(&mut self, scene: &Scene, known: &Known) -> Result<Arrival> {
        let (context, engine) = (self.context, &scene.engine);
        let binds = Mounter(context).binds_of(&**engine, known).await?;
        let mut ready = Mounter(context).prepare(&known.stamp, &binds, &engine.traits())?;
        let guest = Maker(context)
            .guest(&known.stamp.choices.given)
            .or_else(|_| context.host.guest(None))?;
        let launch = Launch { guest, without: ready.without.clone() };
        let arrival = starting::start(context, engine, known, &launch, &mut ready).await?;
        // A sandbox that exists holds on to its volumes.
        ready.inspection.present.clone_from(&known.stamp.lasting);
        self.news.add_start(&ready);
        self.has_started = true;
        Ok(arrival)
    }

    /// For a sandbox whose mounts keep it from starting.
    async fn replace_if_agreed(
        &mut self,
        lock: &TaskLock,
        scene: &Scene,
        old: &Known,
        refusal: Error,
    ) -> Result<Round> {
        if !self.wish().may_replace || refusal.machine_fault().is_some() {
            return Err(refusal);
        }
        self.replace(lock, scene, old, Cause::Remount("a path that it mounted".into())).await
    }

    /// `old` goes only once its successor has answered.
    async fn replace(
        &mut self,
        lock: &TaskLock,
        scene: &Scene,
        old: &Known,
        cause: Cause,
    ) -> Result<Round> {
        Paths(self.context).note_folders_of(&old.stamp)?;
        let prepared = match self.prepare(scene, Some(&old.stamp)).await? {
            Ok(prepared) => prepared,
            Err(round) => return Ok(round),
        };
        let Some(trial) = Trial::begin(self.context, lock, scene, old, prepared).await? else {
            return Ok(Round::Again);
        };
        if let Cause::CannotStart(_) = cause {
            // What kept it from starting may have passed just now.
            match self.start_again(scene, old).await {
                Ok(Arrival::Failed(_)) => {}
                recovered => {
                    trial.discard().await;
                    self.news.cause = Cause::Unknown;
                    let Arrival::Answered(attachment) = recovered? else { return Ok(Round::Again) };
                    return self.record(lock, scene, Some(old), *attachment).await;
                }
            }
        }
        let committed = trial.commit(scene, old).await?;
        self.news.cause = cause;
        let Some((made, attachment)) = committed else { return Ok(Round::Again) };
        self.news.add_start(&made.ready);
        self.has_started = true;
        self.record(lock, scene, Some(old), attachment).await
    }

    /// For a task that has no sandbox.
    async fn create(&mut self, lock: &TaskLock, scene: &Scene) -> Result<Round> {
        let (context, recorder) = (self.context, Recorder(self.context));
        let recorded = scene.record.as_ref().filter(|record| record.boot.is_some());
        if recorded.is_none() && self.if_absent == IfAbsent::CreateIfRecorded {
            return Err(context.not_found());
        }
        let previous = recorded.or(self.last.map(|last| &last.record)).map(|record| &record.stamp);
        if let Some(gone) = previous {
            self.wish().check_successor_of(gone)?;
            Paths(context).note_folders_of(gone)?;
        }
        let prepared = match self.prepare(scene, previous).await? {
            Ok(prepared) => prepared,
            Err(round) => return Ok(round),
        };
        if scene.record.is_none() {
            // Whoever removed the task did not know of its state.
            recorder.forget_state(lock)?;
        }
        let had_orphan = match scene.engine.processes() {
            Some(processes) => processes.make_way(&context.identity.name()).await?,
            None => false,
        };
        if had_orphan && previous.is_none() {
            self.news.add(losses::state_was_deleted());
        }
        let Some((made, attachment)) = self.announce_and_create(lock, scene, prepared).await?
        else {
            return Ok(Round::Again);
        };
        self.news.add_start(&made.ready);
        if previous.is_none()
            && !had_orphan
            && let Some(notice) = losses::adopted(&made.occupied)
        {
            self.news.add(notice);
        }
        self.record(lock, scene, None, attachment).await
    }

    /// The plan for a sandbox that follows `previous`, or the round's end if its image must be pulled first.
    async fn prepare(
        &self,
        scene: &Scene,
        previous: Option<&Stamp>,
    ) -> Result<Result<Prepared, Round>> {
        let choices = previous
            .map_or_else(|| self.context.choices.clone(), |old| self.wish().inherit(&old.choices));
        let engine = self.engine_for(&choices, scene, previous).await?;
        Ok(match Maker(self.context).prepare(engine.clone(), choices, self.has_pulled).await? {
            Preparation::Ready(prepared) => Ok(*prepared),
            Preparation::Pull(image) => Err(Round::AgainAfterPulling(engine, image)),
        })
    }

    async fn engine_for(
        &self,
        choices: &Choices,
        scene: &Scene,
        previous: Option<&Stamp>,
    ) -> Result<Arc<dyn Engine>> {
        let stays = match previous {
            Some(old) => self.wish().differences(old).is_empty(),
            None => {
                let preferred = candidates(&choices.given, None, &self.context.engines.runtimes());
                scene.local_record.is_none()
                    && preferred.first() == Some(&scene.engine.place().runtime)
            }
        };
        if stays {
            Ok(scene.engine.clone())
        } else {
            Finder(self.context).engine_for_new(&choices.given, previous).await
        }
    }

    /// Should we die while creating, a record with no boot says on which engine to look.
    async fn announce_and_create(
        &mut self,
        lock: &TaskLock,
        scene: &Scene,
        prepared: Prepared,
    ) -> Result<Option<(Made, Attachment)>> {
        let (recorder, engine) = (Recorder(self.context), prepared.engine.clone());
        let moves = engine.place() != scene.engine.place();
        let announces =
            moves || scene.local_record.as_ref().is_none_or(|record| record.boot.is_none());
        if announces {
            let pending = Record {
                stamp: prepared.plan.stamp.clone(),
                endpoint: engine.place().endpoint,
                boot: None,
            };
            recorder.save_local(lock, Some(&pending)).await?;
        }
        let created = self.create_and_start(prepared).await;
        match &created {
            Ok(Some(_)) if moves => recorder.save_on(lock, &*scene.engine, None).await?,
            Err(_)
                if announces
                    && Finder(self.context)
                        .long_lived_on(&*engine)
                        .await
                        .is_ok_and(|found| opening::next_step(&found) == Step::Create) =>
            {
                recorder
                    .save_local(
                        lock,
                        scene.local_record.as_ref().filter(|record| record.boot.is_some()),
                    )
                    .await?;
            }
            _ => {}
        }
        created
    }

    async fn create_and_start(&mut self, prepared: Prepared) -> Result<Option<(Made, Attachment)>> {
        let maker = Maker(self.context);
        let Some(mut made) = maker.create(prepared).await? else { return Ok(None) };
        self.has_started = true;
        Ok(maker.start(&mut made).await?.map(|attachment| (made, attachment)))
    }

    /// `old` is the sandbox that was started again or replaced.
    async fn record(
        &mut self,
        lock: &TaskLock,
        scene: &Scene,
        old: Option<&Known>,
        attachment: Attachment,
    ) -> Result<Round> {
        self.news.record(self.context, lock, scene, old, &attachment).await?;
        Ok(Round::Done(Box::new(attachment)))
    }
}
