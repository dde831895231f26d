//! Making a sandbox, or leaving nothing.

use std::sync::Arc;

use sandbox_domain::capabilities::{Capabilities, Enforcement, ImageFacts};
use sandbox_domain::choosing;
use sandbox_domain::folders::{HOME, WORKSPACE};
use sandbox_domain::instance::{Created, Instance, Started, State};
use sandbox_domain::mounts::{self, Mount, Source};
use sandbox_domain::plan::{self, Plan, Spec};
use sandbox_domain::ports::{Engine, GuestFiles, Launch};
use sandbox_domain::record::{Known, Stamp};
use sandbox_domain::settings::Choices;
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use sandbox_protocol::{BOOT_FORMAT, Boot};

use crate::attach::{Attachment, Unreached};
use crate::task::Task;

/// All that can fail before anything is changed has been done.
pub(crate) struct Prepared {
    pub engine: Arc<dyn Engine>,
    pub plan: Plan,
    capabilities: Capabilities,
    image: Option<ImageFacts>,
    guest: GuestFiles,
}

pub(crate) enum Preparation {
    Ready(Box<Prepared>),
    /// The image must be pulled first, which may take too long to hold a lock for.
    Pull(Arc<dyn Engine>, String),
}

impl Task {
    /// What would be created with `choices` on a runtime with these capabilities.
    pub fn plan(
        &self,
        choices: &Choices,
        image: Option<&ImageFacts>,
        runtime: &Capabilities,
        engine: Option<&dyn Engine>,
    ) -> Result<Plan> {
        let identity =
            engine.map_or_else(|| self.identity.clone(), |engine| self.identity_on(engine));
        let call = &self.call;
        let incarnation = &self.host.token();
        let spec = Spec {
            identity: &identity,
            choices,
            private: call.private,
            pull: call.pull,
            env: &call.env,
            guarded: &call.guarded,
            incarnation,
        };
        let mut plan = plan::plan(
            &spec,
            &self
                .host
                .facts(&mounts::paths_to_inspect(&choices.given.clone().filled(), &call.guarded)),
            image,
            runtime,
        )?;
        plan.notices.extend(call.creation_notices.iter().cloned());
        Ok(plan)
    }

    pub(crate) async fn prepare(
        &self,
        engine: Arc<dyn Engine>,
        mut choices: Choices,
        pulled: bool,
    ) -> Result<Preparation> {
        let notices = choosing::stand_in(&mut choices.given, &engine.traits());
        let inspect = async {
            let (Some(name), Some(images)) = (&choices.given.image, engine.images()) else {
                return Ok(None);
            };
            images.describe(&name.0).await.map(Some)
        };
        let (capabilities, image) = tokio::join!(engine.probe(), inspect);
        let capabilities = capabilities?;
        // A refusal comes before a long pull, not after it.
        let mut plan = self.plan(
            &choices,
            image.as_ref().ok().and_then(Option::as_ref),
            &capabilities,
            Some(&*engine),
        )?;
        let program = self.host.guest(plan.settings.guest_path.as_deref())?;
        let missing =
            image.as_ref().is_err_and(|error| error.kind() == ErrorKind::ImageUnavailable);
        if let Some(name) = choices.given.image
            && choosing::must_pull(self.call.pull, missing, pulled)
        {
            return Ok(Preparation::Pull(engine, name.0));
        }
        plan.notices.splice(0..0, notices);
        let guest = GuestFiles { program, boot: boot_file(&plan) };
        Ok(Preparation::Ready(Box::new(Prepared {
            engine,
            plan,
            capabilities,
            image: image?,
            guest,
        })))
    }

    pub(crate) async fn pull(&self, engine: &dyn Engine, image: &str) -> Result<()> {
        let Some(images) = engine.images() else { return Ok(()) };
        images.pull(image, self.call.progress.clone()).await
    }

    /// `None` if someone else took the name, or removed what we made.
    pub(crate) async fn create(
        &self,
        prepared: Prepared,
        notices: &mut Vec<Notice>,
    ) -> Result<Option<Attachment>> {
        let Prepared { engine, mut plan, capabilities, image, mut guest } = prepared;
        for mount in &plan.mounts {
            if let Source::DurableFolder(path) = &mount.source {
                self.host.make_durable_folder(path)?;
            }
        }
        let mut created = engine.create(&plan, &guest).await;
        if created == Ok(Created::NoDiskLimit) {
            plan = self.plan(
                &plan.stamp.choices,
                image.as_ref(),
                &Capabilities {
                    enforces: Enforcement { disk: false, ..capabilities.enforces },
                    ..capabilities
                },
                Some(&*engine),
            )?;
            guest.boot = boot_file(&plan);
            created = engine.create(&plan, &guest).await;
        }
        let id = match created {
            Ok(Created::New(id)) => id,
            Ok(_) => return Ok(None),
            Err(error) => {
                self.remove_half_made(&*engine, &plan.stamp).await;
                return Err(error);
            }
        };
        let instance = Instance {
            id,
            name: plan.stamp.name.clone(),
            labels: plan.labels,
            state: State::Created,
            created: None,
            finished: None,
            cause: None,
        };
        let known = Known { instance, stamp: plan.stamp };
        let attached = self.start_new(&engine, &known, &guest).await;
        match &attached {
            Ok(Some(_)) => notices.extend(plan.notices),
            _ => drop(engine.remove(&known.instance.id, true).await),
        }
        attached
    }

    async fn start_new(
        &self,
        engine: &Arc<dyn Engine>,
        known: &Known,
        guest: &GuestFiles,
    ) -> Result<Option<Attachment>> {
        let failed = |reason: &str| {
            let hint = "check that the image is for this machine's CPU and has `sh`, and the mounts and limits that {plan} shows";
            Error::new(ErrorKind::StartFailed, format!("the sandbox did not start: {reason}"), hint)
        };
        let id = match engine
            .start(&known.instance, &Launch { guest: guest.program.clone(), without: Vec::new() })
            .await?
        {
            Started::Running(id) => id,
            Started::Gone => return Ok(None),
            Started::Broken(reason) => return Err(failed(&reason)),
        };
        match self.attach(engine, &id, &known.stamp).await? {
            Ok(attachment) => Ok(Some(attachment)),
            Err(Unreached::Stopped(reason)) => Err(failed(&reason)),
            Err(Unreached::Changed) if known.stamp.private => Err(failed("it ended at once")),
            Err(Unreached::Changed) => Ok(None),
        }
    }

    /// A failed call may have made the sandbox all the same. Its incarnation tells it from a rival's.
    async fn remove_half_made(&self, engine: &dyn Engine, stamp: &Stamp) {
        for known in self.sandboxes_on(engine).await.unwrap_or_default() {
            if known.stamp.incarnation == stamp.incarnation {
                let _ = engine.remove(&known.instance.id, true).await;
            }
        }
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
