//! Gathering the facts for a new sandbox, and having the domain plan it. No sandbox or durable directory is changed.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use sandbox_domain::mounts::host_facts::HostFacts;
use sandbox_domain::mounts::host_paths::{PathKind, PathUse};
use sandbox_domain::mounts::layout::{
    ProtectedPaths, mounted_sources, paths_of_survey, paths_to_inspect,
};
use sandbox_domain::mounts::worktrees;
use sandbox_domain::plan::{Plan, PlanInputs, Root};
use sandbox_domain::ports::Engine;
use sandbox_domain::repository::mounted::MountSurvey;
use sandbox_domain::runtime::capabilities::{Capabilities, ImageFacts, RawFlags};
use sandbox_domain::runtime::hardware::{Cpu, Platform};
use sandbox_domain::runtime::selection;
use sandbox_domain::settings::{Choices, CwdMount, Given, LayoutKind, Pull};
use sandbox_domain::snapshot::origin::SnapshotOrigin;
use sandbox_domain::state::identity::Identity;
use sandbox_domain::state::record::{CreationMetadata, trial_name};
use sandbox_domain::working_copy::incoming;
use sandbox_domain::{Error, ErrorKind, Result};

use super::seed;
use crate::context::Context;
use crate::mounts::{paths, tools};
use crate::repository::protection;
use crate::stack::boxed;

/// A plan, with all that is needed to carry it out. Whatever can fail before anything is changed has been done.
pub struct Prepared {
    pub engine: Arc<dyn Engine>,
    pub plan: Plan,
    /// The plan for an engine that turns out to refuse the disk limit.
    pub without_disk_limit: Option<Plan>,
    pub facts: PlanFacts,
    pub program: Cow<'static, [u8]>,
}

/// How [`prepare`] ended.
pub enum Preparation {
    Ready(Box<Prepared>),
    /// The image must be pulled first, which may take too long to hold a lock for.
    Pull(ImageToPull),
}

pub struct ImageToPull {
    pub engine: Arc<dyn Engine>,
    pub image: String,
    pub platform: Option<Platform>,
}

/// What a plan rests on beside the settings and the runtime.
#[derive(Default)]
pub struct PlanFacts {
    pub host: HostFacts,
    pub image: Option<ImageFacts>,
    raw_flags: RawFlags,
    guest_cpu: Option<Cpu>,
    origin: Option<SnapshotOrigin>,
    kept_defaults: Given,
    protected: ProtectedPaths,
}

impl Prepared {
    /// Gives the plan a successor's name, so that it can be created beside the sandbox that has the task's name.
    pub fn put_on_trial(&mut self) {
        for plan in self.without_disk_limit.iter_mut().chain([&mut self.plan]) {
            plan.name = trial_name(&plan.metadata.name);
        }
    }
}

/// The plan as far as it can be known with no engine.
pub fn preview(
    context: &Context,
    mut choices: Choices,
    predecessor: Option<&CreationMetadata>,
    runtime: &Capabilities,
) -> Result<Plan> {
    selection::drop_unsupported_defaults(&mut choices, &runtime.traits);
    let facts = local_facts(context, &choices, predecessor)?;
    build(context, &context.identity, &choices, &facts, runtime)
}

/// The facts for which no engine is asked.
fn local_facts(
    context: &Context,
    choices: &Choices,
    predecessor: Option<&CreationMetadata>,
) -> Result<PlanFacts> {
    let protected = context.call.protected.clone().including_those_of(predecessor);
    Ok(PlanFacts {
        host: host_facts(context, choices, &protected, predecessor)?,
        protected,
        kept_defaults: predecessor.map(CreationMetadata::kept_defaults).unwrap_or_default(),
        ..PlanFacts::default()
    })
}

/// The guest's executable: that of the `guest_path` setting, or else the host's usual one.
pub fn guest_program(context: &Context, settings: &Given) -> Result<Cow<'static, [u8]>> {
    let path =
        settings.guest_path.as_ref().map(|path| paths::safe_path(context, path, PathUse::Copy));
    context.host.guest(path.transpose()?.as_ref())
}

/// As [`prepare`], for a sandbox that starts from a snapshot, whose image no pull can bring back.
pub async fn prepare_from_snapshot(
    context: &Context,
    engine: Arc<dyn Engine>,
    choices: Choices,
    predecessor: &CreationMetadata,
    origin: SnapshotOrigin,
) -> Result<Prepared> {
    let gone = |image: &str| {
        let message = format!("the snapshot's image, {image}, is not on this engine");
        let hint = "use the engine that it was taken on; if the image was pruned, only a rollback can bring back its directories";
        Error::new(ErrorKind::ImageUnavailable, message, hint)
    };
    if let (Some(root), Some(images)) = (&origin.root, engine.images()) {
        let found = images.describe(&root.image).await;
        found.map_err(|error| {
            if error.kind() == ErrorKind::ImageUnavailable { gone(&root.image) } else { error }
        })?;
    }
    let planning =
        boxed(|| prepare(context, engine, choices, Some(predecessor), true, Some(origin)));
    match planning.await? {
        Preparation::Ready(prepared) => Ok(*prepared),
        Preparation::Pull(wanted) => Err(gone(&wanted.image)),
    }
}

/// Gathers the facts and plans a sandbox. `predecessor` is the sandbox that it follows, or is forked from.
pub async fn prepare(
    context: &Context,
    engine: Arc<dyn Engine>,
    mut choices: Choices,
    predecessor: Option<&CreationMetadata>,
    has_pulled: bool,
    origin: Option<SnapshotOrigin>,
) -> Result<Preparation> {
    let base = origin.as_ref().and_then(|origin| Some(origin.root.as_ref()?.base.clone()));
    selection::check_archive(&choices.given, &engine.traits())?;
    selection::drop_unsupported_defaults(&mut choices, &engine.traits());
    let fallback = selection::announce_fallback(&mut choices.given, &engine.traits());
    let given = &choices.given;
    let (runtime, image) = tokio::join!(engine.probe(), describe(&*engine, given, base.as_deref()));
    let mut runtime = runtime?;
    let local = local_facts(context, &choices, predecessor)?;
    let program = guest_program(context, given)?;
    let raw_flags = engine.read_flags(given.extra_args.as_deref().unwrap_or_default());
    let mut facts = PlanFacts {
        image: image.clone().ok().flatten().map(|image| image.under(&raw_flags)),
        raw_flags,
        guest_cpu: Cpu::of_program(&program),
        origin: origin.clone(),
        ..local
    };
    let plan_for = |facts: &PlanFacts, runtime: &Capabilities| {
        let mut plan = build(context, &context.identity_on(&*engine), &choices, facts, runtime)?;
        plan.notices.splice(0..0, fallback.clone());
        if runtime.sharing.shares_at_same_path(&facts.host.state_dir) {
            plan.use_optional_links(&runtime.traits, &facts.host.state_dir);
        }
        Ok::<_, Error>(plan)
    };
    // A refusal comes before a long pull, not after it.
    let mut plan = plan_for(&facts, &runtime)?;
    let is_missing = image.as_ref().is_err_and(|error| error.kind() == ErrorKind::ImageUnavailable);
    if let (Some(name), Some(_)) = (&given.image, engine.images())
        && given.build().is_none()
        && selection::must_pull(pull_of(context, given), is_missing, has_pulled)
    {
        let (image, platform) = (name.0.clone(), given.platform.clone());
        return Ok(Preparation::Pull(ImageToPull { engine, image, platform }));
    }
    let is_gone =
        |error: Error| error.with_hint("give `dockerfile` or `compose` again, to build it");
    image.map_err(
        |error| if is_missing && given.build().is_some() { is_gone(error) } else { error },
    )?;
    if let (Some(image), Some(images)) = (&mut facts.image, engine.images())
        && plan.settings.layout == LayoutKind::Workspace
    {
        if let Some(name) = base {
            plan.root = Root::Image { name, pull: Pull::Never };
        }
        image.contents = seed::contents_of(context, images, &plan, image).await?;
        plan = plan_for(&facts, &runtime)?;
    }
    runtime.enforces.disk = false;
    let without_disk_limit = plan.limits.disk.map(|_| plan_for(&facts, &runtime)).transpose()?;
    Ok(Preparation::Ready(Box::new(Prepared { engine, plan, without_disk_limit, facts, program })))
}

/// When to pull: as the sandbox's service says, or else the call.
fn pull_of(context: &Context, given: &Given) -> Pull {
    given
        .service()
        .and_then(|service| service.pull)
        .filter(|_| context.call.pull == Pull::Missing)
        .unwrap_or(context.call.pull)
}

/// Resolves every host path that the plan depends on.
fn host_facts(
    context: &Context,
    choices: &Choices,
    protected: &ProtectedPaths,
    predecessor: Option<&CreationMetadata>,
) -> Result<HostFacts> {
    let Context { host, call, .. } = context;
    let mut traces = call.path_traces.clone();
    paths::add_unnoted_dirs(context, &mut traces)?;
    traces
        .iter()
        .try_for_each(|trace| trace.safe_path(PathUse::Mount, host.state_dir()).map(drop))?;
    let settings = choices.given.clone().filled();
    let mut wanted = paths_to_inspect(&settings, protected);
    let (mut worktree, mut owner_of_cwd) = (None, None);
    let read = |path: &Path| String::from_utf8(host.read_small(path)?).ok();
    let mut sources = Vec::new();
    for (named, is_writable) in mounted_sources(&settings) {
        let trace = paths::trace_all(context, [&named])?.remove(0);
        // The plan refuses one that is not safe.
        if trace.kind() == Some(PathKind::Directory)
            && trace.safe_path(PathUse::Mount, host.state_dir()).is_ok()
        {
            sources.push((trace.real, is_writable));
        }
    }
    let home =
        call.caller.home.as_ref().map(|home| host.trace(home)).transpose()?.map(|home| home.real);
    let is_refused =
        |dir: &Path| incoming::holds_home(dir, home.as_deref()) && !protected.may_mount_home;
    let mut survey = MountSurvey::default();
    if !settings.mount_cwd.dir().is_some_and(is_refused) {
        survey = protection::survey(
            context,
            &protection::dirs_among(context, &settings, sources.into_iter()),
        )?;
    }
    wanted.extend(paths_of_survey(&survey));
    let programs =
        call.programs.iter().chain(predecessor.into_iter().flat_map(|it| it.programs.keys()));
    let tools = tools::find(context, programs, settings.host_tools && settings.image.is_none());
    wanted.extend(tools.paths.iter().cloned());
    if let CwdMount::At(dir) = &settings.mount_cwd {
        let real = host.trace(dir)?.real;
        worktree = worktrees::find(&real, &read, &|path| context.resolve_path(path));
        owner_of_cwd = host.owner(&real);
    }
    if let Some(Ok(worktree)) = &worktree {
        wanted.push(worktree.repository.clone());
    }
    traces.extend(paths::trace_all(context, &wanted)?);
    Ok(HostFacts {
        user: host.user(),
        state_dir: host.state_dir().into(),
        paths: traces.into_iter().map(|trace| (trace.named.clone(), trace)).collect(),
        mount_points: host.mount_points(),
        worktree,
        survey,
        tools,
        home,
        owner_of_cwd,
    })
}

fn build(
    context: &Context,
    identity: &Identity,
    choices: &Choices,
    facts: &PlanFacts,
    runtime: &Capabilities,
) -> Result<Plan> {
    let call = &context.call;
    let spec = PlanInputs {
        identity,
        choices,
        private: call.private,
        pull: call.pull,
        env: &call.env,
        guarded: &facts.protected,
        cwd: call.cwd.as_deref(),
        raw_flags: &facts.raw_flags,
        guest_cpu: facts.guest_cpu.as_ref(),
        origin: facts.origin.as_ref(),
        kept_defaults: &facts.kept_defaults,
        git_left_by: call.git_left_by.as_deref(),
        group: call.group.as_deref(),
        incarnation: &context.host.token(),
    };
    let mut plan = sandbox_domain::plan::plan(&spec, &facts.host, facts.image.as_ref(), runtime)?;
    plan.notices.extend(call.creation_notices.iter().cloned());
    Ok(plan)
}

/// Inspects the image, or `pinned` in its place. `None` where there is no image, or no way to inspect one.
async fn describe(
    engine: &dyn Engine,
    given: &Given,
    pinned: Option<&str>,
) -> Result<Option<ImageFacts>> {
    let (Some(name), Some(images)) = (&given.image, engine.images()) else { return Ok(None) };
    let image = images.describe(pinned.unwrap_or(&name.0)).await?;
    selection::other_platform(given, &image).map_or(Ok(Some(image)), Err)
}
