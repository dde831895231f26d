//! Making a sandbox, or leaving nothing.

use std::borrow::Cow;
use std::sync::Arc;

use sandbox_domain::binds::Role;
use sandbox_domain::capabilities::{Capabilities, ImageFacts};
use sandbox_domain::folders::{HOME, WORKSPACE};
use sandbox_domain::host_paths::{HostFacts, Use};
use sandbox_domain::identity::Identity;
use sandbox_domain::instance::{Created, Instance, State};
use sandbox_domain::layout::paths_to_inspect;
use sandbox_domain::mounts::{Mount, Source};
use sandbox_domain::plan::{self, Plan, Spec};
use sandbox_domain::ports::{Engine, GuestFiles, Launch};
use sandbox_domain::record::{Known, trial_name};
use sandbox_domain::settings::{Choices, Given};
use sandbox_domain::{Error, ErrorKind, Result, choosing};
use sandbox_protocol::{BOOT_FORMAT, Boot};

use super::attach::Attachment;
use super::finding::Finder;
use super::mounting::{Mounter, Ready};
use super::paths::Paths;
use super::starting::{self, Arrival};
use crate::context::Context;

pub struct Maker<'a>(pub &'a Context);

/// All that can fail before anything is changed has been done.
pub struct Prepared {
    pub engine: Arc<dyn Engine>,
    pub plan: Plan,
    /// The plan for an engine that turns out to refuse the disk limit.
    without_disk_limit: Option<Plan>,
    facts: HostFacts,
    program: Cow<'static, [u8]>,
}

pub enum Preparation {
    Ready(Box<Prepared>),
    /// The image must be pulled first, which may take too long to hold a lock for.
    Pull(String),
}

/// A sandbox that has been created.
pub struct Made {
    pub engine: Arc<dyn Engine>,
    pub known: Known,
    pub launch: Launch,
    /// Its notices are the plan's too.
    pub ready: Ready,
    /// The durable folders that had content already.
    pub occupied: Vec<String>,
}

impl Prepared {
    /// Makes it a successor, beside a sandbox that still has the task's name.
    pub fn put_on_trial(&mut self) {
        for plan in self.without_disk_limit.iter_mut().chain([&mut self.plan]) {
            plan.name = trial_name(&plan.stamp.name);
        }
    }
}

impl Maker<'_> {
    pub fn facts(&self, choices: &Choices) -> Result<HostFacts> {
        let (Context { host, call, .. }, paths) = (self.0, Paths(self.0));
        let mut followed = call.followed.clone();
        paths.complete(&mut followed)?;
        followed.iter().try_for_each(|trace| trace.vet(Use::Mount, host.state_dir()).map(drop))?;
        let traces =
            paths.traces(&paths_to_inspect(&choices.given.clone().filled(), &call.guarded))?;
        Ok(HostFacts {
            user: host.user(),
            state_dir: host.state_dir().into(),
            paths: followed
                .into_iter()
                .chain(traces)
                .map(|trace| (trace.named.clone(), trace))
                .collect(),
            mount_points: host.mount_points(),
        })
    }

    pub fn plan(
        &self,
        identity: &Identity,
        choices: &Choices,
        facts: &HostFacts,
        image: Option<&ImageFacts>,
        runtime: &Capabilities,
    ) -> Result<Plan> {
        let call = &self.0.call;
        let spec = Spec {
            identity,
            choices,
            private: call.private,
            pull: call.pull,
            env: &call.env,
            guarded: &call.guarded,
            incarnation: &self.0.host.token(),
        };
        let mut plan = plan::plan(&spec, facts, image, runtime)?;
        plan.notices.extend(call.creation_notices.iter().cloned());
        Ok(plan)
    }

    pub fn guest(&self, settings: &Given) -> Result<Cow<'static, [u8]>> {
        let path = settings.guest_path.as_ref().map(|path| Paths(self.0).safe(path, Use::Copy));
        self.0.host.guest(path.transpose()?.as_ref())
    }

    pub async fn prepare(
        &self,
        engine: Arc<dyn Engine>,
        mut choices: Choices,
        has_pulled: bool,
    ) -> Result<Preparation> {
        let stand_in = choosing::stand_in(&mut choices.given, &engine.traits());
        let describe = async {
            let (Some(name), Some(images)) = (&choices.given.image, engine.images()) else {
                return Ok(None);
            };
            images.describe(&name.0).await.map(Some)
        };
        let (capabilities, image) = tokio::join!(engine.probe(), describe);
        let (mut capabilities, facts) = (capabilities?, self.facts(&choices)?);
        let plan_for = |runtime: &Capabilities| {
            let known_image = image.as_ref().ok().and_then(Option::as_ref);
            let mut plan =
                self.plan(&self.0.identity_on(&*engine), &choices, &facts, known_image, runtime)?;
            plan.notices.splice(0..0, stand_in.clone());
            plan.use_stand_ins(&runtime.traits, &facts.state_dir);
            Ok::<_, Error>(plan)
        };
        // A refusal comes before a long pull, not after it.
        let (plan, program) = (plan_for(&capabilities)?, self.guest(&choices.given)?);
        let is_missing =
            image.as_ref().is_err_and(|error| error.kind() == ErrorKind::ImageUnavailable);
        if let (Some(name), Some(_)) = (&choices.given.image, engine.images())
            && choosing::must_pull(self.0.call.pull, is_missing, has_pulled)
        {
            return Ok(Preparation::Pull(name.0.clone()));
        }
        capabilities.enforces.disk = false;
        let without_disk_limit = plan.limits.disk.map(|_| plan_for(&capabilities)).transpose()?;
        image?;
        Ok(Preparation::Ready(Box::new(Prepared {
            engine,
            plan,
            without_disk_limit,
            facts,
            program,
        })))
    }

    /// `None` if someone else took the name.
    pub async fn create(&self, prepared: Prepared) -> Result<Option<Made>> {
        let Prepared { engine, mut plan, without_disk_limit, facts, program } = prepared;
        let binds = plan.stamp.binds.clone().unwrap_or_default();
        Paths(self.0).trust(facts.paths.values())?;
        Paths(self.0).note_writable(&binds)?;
        let mut ready = Mounter(self.0).prepare(&plan.stamp, &binds, &engine.traits())?;
        let occupied = self.inspect_lasting(&*engine, &plan, &mut ready).await?;

        let files = |plan: &Plan| GuestFiles { program: program.clone(), boot: boot_file(plan) };
        let mut created = engine.create(&plan, &files(&plan)).await;
        if let (Ok(Created::NoDiskLimit), Some(other)) = (&created, without_disk_limit) {
            plan = other;
            created = engine.create(&plan, &files(&plan)).await;
        }
        let id = match created {
            Ok(Created::New(id)) => id,
            Ok(_) => return Ok(None),
            Err(error) => {
                self.remove_half_made(&*engine, &plan.stamp.incarnation).await;
                return Err(error);
            }
        };
        let Plan { name, labels, stamp, notices, .. } = plan;
        let instance = Instance {
            id,
            name,
            labels,
            state: State::Created,
            created: None,
            finished: None,
            cause: None,
        };
        ready.notices.splice(0..0, notices);
        let launch = Launch { guest: program, without: ready.without.clone() };
        Ok(Some(Made { engine, known: Known { instance, stamp }, launch, ready, occupied }))
    }

    /// Sees which of the lasting folders that are volumes are there. Gives the durable folders that have content.
    async fn inspect_lasting(
        &self,
        engine: &dyn Engine,
        plan: &Plan,
        ready: &mut Ready,
    ) -> Result<Vec<String>> {
        let mut occupied = Vec::new();
        for bind in plan.stamp.binds.iter().flatten().filter(|bind| bind.role == Role::Durable) {
            if !self.0.host.is_empty(&bind.real)? {
                occupied.push(bind.target.clone());
            }
        }
        for Mount { target, source, .. } in
            plan.stamp.lasting.iter().filter_map(|target| plan.mount_at(target))
        {
            let (Source::DurableVolume { .. } | Source::Volume(_), Some(volumes)) =
                (source, engine.volumes())
            else {
                continue;
            };
            if !volumes.exists(source).await? {
                ready.inspection.missing.push(target.clone());
                continue;
            }
            ready.inspection.present.push(target.clone());
            if matches!(source, Source::DurableVolume { .. }) {
                occupied.push(target.clone());
            }
        }
        Ok(occupied)
    }

    /// Starts it, and removes it unless it answers. `None` if it is worth trying anew.
    pub async fn start(&self, made: &mut Made) -> Result<Option<Attachment>> {
        let failed = |reason: &str| {
            let hint = "check that the image is for this machine's CPU and has `sh`, and the mounts and limits that {plan} shows";
            Error::new(ErrorKind::StartFailed, format!("the sandbox did not start: {reason}"), hint)
                .caused_by_words(reason)
        };
        let arrival =
            starting::start(self.0, &made.engine, &made.known, &made.launch, &mut made.ready).await;
        let result = match arrival {
            Ok(Arrival::Answered(attachment)) => return Ok(Some(*attachment)),
            Ok(Arrival::Failed(reason)) => Err(failed(&reason)),
            Ok(Arrival::Gone) if made.known.stamp.private => Err(failed("it ended at once")),
            Ok(Arrival::Gone | Arrival::Raced(_)) => Ok(None),
            Err(error) => Err(error),
        };
        made.discard().await;
        result
    }

    /// A failed call may have made the sandbox all the same. Its incarnation tells it from a rival's.
    async fn remove_half_made(&self, engine: &dyn Engine, incarnation: &str) {
        for known in Finder(self.0).all_on(engine).await.unwrap_or_default() {
            if known.stamp.incarnation == incarnation {
                let _ = engine.remove(&known.instance.id, true).await;
            }
        }
    }
}

impl Made {
    /// No command has run in it. Should this fail, the next opening or the reaper takes it.
    pub async fn discard(&self) {
        let _ = self.engine.remove(&self.known.instance.id, true).await;
    }
}

fn boot_file(plan: &Plan) -> String {
    let ours = |target| plan.mount_at(target).is_some_and(Mount::is_ours);
    let boot = Boot {
        format: BOOT_FORMAT,
        incarnation: plan.stamp.incarnation.clone(),
        private: plan.stamp.private,
        idle_timeout_ms: plan
            .settings
            .idle_timeout
            .limit()
            .map(|timeout| timeout.as_millis() as u64),
        user: plan.command_user.clone(),
        home: HOME.into(),
        own_home: ours(HOME),
        own_workspace: ours(WORKSPACE).then(|| WORKSPACE.into()),
        scratch: plan
            .mounts
            .iter()
            .filter(|mount| mount.is_scratch())
            .map(|mount| mount.target.clone())
            .collect(),
        env: plan.base_env.clone(),
        entrypoint_env: plan.entrypoint_env.keys().map(|name| name.as_str().into()).collect(),
    };
    serde_json::to_string(&boot).unwrap_or_default()
}
