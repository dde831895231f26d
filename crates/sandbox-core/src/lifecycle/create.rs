//! Creating a sandbox from a plan, and starting it for the first time. A failure leaves no sandbox behind.

use std::sync::Arc;

use sandbox_domain::Result;
use sandbox_domain::lifecycle::losses::Inspection;
use sandbox_domain::mounts::binds::BindRole;
use sandbox_domain::mounts::directories::{HOME, WORKSPACE};
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::mounts::mount::{Mount, MountSource};
use sandbox_domain::plan::{Plan, limits};
use sandbox_domain::ports::{Engine, GuestFiles, StartOptions};
use sandbox_domain::runtime::instance::{Created, Instance, State};
use sandbox_domain::runtime::support;
use sandbox_domain::session::login;
use sandbox_domain::settings::{LayoutKind, Network};
use sandbox_domain::state::record::ManagedSandbox;
use sandbox_protocol::{BOOT_FORMAT, Boot};

use super::plan::Prepared;
use super::start::{self, StartOutcome, discard};
use super::{find, seed};
use crate::context::Context;
use crate::guest::attachment::Attachment;
use crate::mounts::binds::{self, PreparedMounts};
use crate::mounts::paths;
use crate::services;
use crate::state::claim::Claim;

/// A sandbox that has been created.
pub struct NewSandbox {
    pub engine: Arc<dyn Engine>,
    pub sandbox: ManagedSandbox,
    pub options: StartOptions,
    /// Its mounts, whose notices include the plan's.
    pub mounts: PreparedMounts,
    /// The durable directories that had content already.
    pub occupied: Vec<String>,
    claim: Option<Claim>,
}

/// Prepares the directories and has the engine create the sandbox. `None` if someone else took the name.
pub async fn new_sandbox(context: &Context, prepared: Prepared) -> Result<Option<NewSandbox>> {
    let Prepared { engine, mut plan, without_disk_limit, facts, program } = prepared;
    let binds = plan.metadata.binds.clone().unwrap_or_default();
    paths::trust_links(context, facts.host.paths.values())?;
    let claim = Claim::take(context, &plan.metadata, &*engine)?;
    let (mut seed_notices, mut fresh) = (Vec::new(), Vec::new());
    for path in &plan.new_sources {
        context.host.make_empty(path, PathKind::Directory)?;
    }
    // What the host's git would run if it were there needs a place to be covered at.
    for cover in binds.iter().filter(|bind| bind.hidden && bind.is_protective()) {
        context.host.make_empty(&cover.real, cover.kind.unwrap_or(PathKind::Directory))?;
    }
    paths::note_writable(context, &binds)?;
    if let Some(image) = &facts.image {
        fresh = seed::fill_durable(context, &*engine, &plan, image, &mut seed_notices).await?;
    }
    let (mut inspection, mut occupied) = inspect_persistent_dirs(context, &*engine, &plan).await?;
    let is_git_dir =
        |target: &String| plan.metadata.repositories.iter().any(|it| it.git_dir == *target);
    occupied.retain(|target| !fresh.contains(target) && !is_git_dir(target));
    inspection.missing.extend(fresh);
    if !engine.traits().mounts_open_files {
        make_mount_points(context, &plan, &mut inspection)?;
    }
    let mut mounts = binds::prepare(context, &plan.metadata, &binds, &engine.traits())?;
    mounts.inspection.missing.extend(inspection.missing);
    mounts.inspection.present.extend(inspection.present);
    mounts.notices.extend(seed_notices);

    tracing::debug!(name = plan.name, root = ?plan.root, network = %plan.network, limits = ?plan.limits, mounts = plan.mounts.len(), "creating a sandbox");
    let files = |plan: &Plan| GuestFiles { program: program.clone(), boot: boot_file(plan) };
    let _in_creation = services::make_shared(context, &*engine, &plan).await?;
    let mut created = engine.create(&plan, &files(&plan)).await;
    if let (Ok(Created::NoDiskLimit), Some(other)) = (&created, without_disk_limit) {
        plan = other;
        created = engine.create(&plan, &files(&plan)).await;
    }
    if let Ok(Created::New(id)) = &created {
        created = seed::fill_root(context, &*engine, &plan, id).await.and(created);
    }
    let id = match created {
        Ok(Created::New(id)) => id,
        Ok(_) => return Ok(None),
        Err(error) => {
            remove_if_created(context, &*engine, &plan.metadata.incarnation).await;
            return Err(error);
        }
    };
    let Plan { name, labels, metadata, notices, .. } = plan;
    let state = State::Created;
    let instance = Instance { id, name, labels, state, created: None, finished: None, cause: None };
    mounts.notices.splice(0..0, notices);
    let options = StartOptions { guest: program, without: mounts.without.clone() };
    let sandbox = ManagedSandbox { instance, metadata };
    Ok(Some(NewSandbox { engine, sandbox, options, mounts, occupied, claim }))
}

/// Finds which of the persistent directories that are volumes exist. Also returns the durable directories that have content.
async fn inspect_persistent_dirs(
    context: &Context,
    engine: &dyn Engine,
    plan: &Plan,
) -> Result<(Inspection, Vec<String>)> {
    let (mut inspection, mut occupied) = (Inspection::default(), Vec::new());
    for bind in plan.metadata.binds.iter().flatten().filter(|bind| bind.role == BindRole::Durable) {
        if !context.host.is_empty(&bind.real)? {
            occupied.push(bind.target.clone());
        }
    }
    let mounts = plan.metadata.persistent_dirs.iter().filter_map(|target| plan.mount_at(target));
    for Mount { target, source, .. } in mounts {
        let (MountSource::DurableVolume { .. } | MountSource::Volume(_), Some(volumes)) =
            (source, engine.volumes())
        else {
            continue;
        };
        if !volumes.exists(source).await? {
            inspection.missing.push(target.clone());
            continue;
        }
        inspection.present.push(target.clone());
        if matches!(source, MountSource::DurableVolume { .. }) {
            occupied.push(target.clone());
        }
    }
    Ok((inspection, occupied))
}

/// Creates mount points in the user's directories, where an engine would create them as root.
fn make_mount_points(context: &Context, plan: &Plan, inspection: &mut Inspection) -> Result<()> {
    let host = &context.host;
    for (holder, path, kind) in plan.mount_points() {
        if holder.role == BindRole::Durable && host.identify(&holder.real)?.is_none() {
            host.make_durable_dir(&holder.real)?;
            inspection.missing.push(holder.target.clone());
        }
        // What cannot be made here, the engine makes or refuses.
        let _ = host.make_empty(&path, kind);
    }
    Ok(())
}

/// Starts a new sandbox, and removes it unless it answers. `None` if it is worth trying anew.
pub async fn first_start(
    context: &Context,
    created: &mut NewSandbox,
) -> Result<Option<Attachment>> {
    let NewSandbox { engine, sandbox, options, mounts, claim, .. } = created;
    let outcome = start::start(context, engine, sandbox, options, mounts).await;
    let result = match outcome {
        Ok(StartOutcome::Answered(attachment)) => {
            let unenforced =
                limits::check_unenforced(&sandbox.metadata, &attachment.seen.unenforced);
            match attachment.require_shell().and(unenforced) {
                Ok(notices) => {
                    mounts.notices.extend(notices);
                    attachment.memory().claim = claim.take();
                    return Ok(Some(Attachment { is_new: true, ..*attachment }));
                }
                Err(refusal) => Err(refusal),
            }
        }
        Ok(StartOutcome::Failed(reason)) => Err(support::start_failure(&reason)),
        Ok(StartOutcome::Gone) if sandbox.metadata.private => Err(support::start_failure("")),
        Ok(StartOutcome::Gone | StartOutcome::Raced(_)) => Ok(None),
        Err(error) => Err(error),
    };
    created.discard().await;
    result
}

/// Removes the sandbox that a failed call may have created all the same. Its incarnation tells it from a rival's.
async fn remove_if_created(context: &Context, engine: &dyn Engine, incarnation: &str) {
    for sandbox in find::all_sandboxes(context, engine).await.unwrap_or_default() {
        if sandbox.metadata.incarnation == incarnation {
            discard(engine, &sandbox.instance.id).await;
        }
    }
}

impl NewSandbox {
    /// Removes it. No command has run in it.
    pub async fn discard(&self) {
        discard(&*self.engine, &self.sandbox.instance.id).await;
    }

    /// As [`discard`](Self::discard), after a stop, which gives its guest time to remove the files that it has staged.
    pub async fn stop_and_discard(&self, attachment: &Attachment) {
        if let Err(error) = self.engine.stop(&attachment.id).await {
            tracing::debug!(%error, "removing a sandbox that did not stop");
        }
        self.discard().await;
    }
}

/// The JSON file that configures the guest at each start.
fn boot_file(plan: &Plan) -> String {
    let ours = |target| {
        plan.uncovered.contains(&target) || plan.mount_at(target).is_some_and(Mount::is_ours)
    };
    let scratch = plan.mounts.iter().filter(|mount| mount.is_scratch());
    let idle_timeout = plan.settings.idle_timeout.limit();
    let service = plan.settings.service();
    let boot = Boot {
        format: BOOT_FORMAT,
        incarnation: plan.metadata.incarnation.clone(),
        private: plan.metadata.private,
        pristine: login::is_pristine(&plan.metadata),
        offline: plan.network == Network::Off,
        idle_timeout_ms: idle_timeout.map(|timeout| timeout.as_millis() as u64),
        max_lifetime_ms: Some(plan.settings.max_lifetime.0).filter(|millis| *millis > 0),
        user: plan.command_user.clone(),
        home: HOME.into(),
        own_home: ours(HOME),
        own_workspace: ours(WORKSPACE).then(|| WORKSPACE.into()),
        own_tmp: plan.needs_tmp_on_disk(),
        is_build_step: service.is_some_and(|service| service.is_build_step),
        ulimits: service.map(|service| service.ulimits.clone()).unwrap_or_default(),
        scratch: scratch.map(|mount| mount.target.clone()).collect(),
        env: plan.base_env.clone(),
        image_layout: plan.settings.layout == LayoutKind::Image,
        start: plan.workdir.clone(),
        mount_parents: plan.mount_parents.clone(),
        entrypoint_env: plan.entrypoint_env.keys().map(|name| name.as_str().into()).collect(),
    };
    serde_json::to_string(&boot).unwrap_or_default()
}
