//! Carrying out a Dockerfile's steps: each from the cache, or else as a copy or in a sandbox of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use sandbox_domain::build::plan::{BuildPlan, Origin};
use sandbox_domain::build::steps::{ImageDraft, Layer, RunStep, StageState, Step};
use sandbox_domain::build::{self, Build, CACHE_GROUP, run_sandbox};
use sandbox_domain::ports::{CopyFrom, Engine, LayerStore};
use sandbox_domain::runtime::selection;
use sandbox_domain::settings::Pull;
use sandbox_domain::{ErrorKind, Progress, Result};

use crate::context::Context;
use crate::lifecycle::open::IfAbsent;
use crate::session::command::Command;
use crate::session::output::Outcome;
use crate::session::sandbox::Sandbox;
use crate::stack::erased;
use crate::state::lock::lock_for_build;

/// How much of what a failed step printed is in the error.
const MAX_OUTPUT: usize = 16 << 10;

pub fn read(context: &Context, build: &Build) -> Result<BuildPlan> {
    BuildPlan::read(&(context.call.read_text)(&build.dockerfile)?, build, std::env::consts::ARCH)
}

struct Steps<'a> {
    context: &'a Context,
    engine: &'a dyn Engine,
    store: &'a dyn LayerStore,
    build: &'a Build,
    /// The stages that are done, by their numbers.
    stages: BTreeMap<usize, StageState>,
}

/// Builds an image, stores it under `names`, and gives its id.
pub async fn build(
    context: &Context,
    engine: &dyn Engine,
    store: &dyn LayerStore,
    build: &Build,
    names: &[String],
) -> Result<String> {
    let plan = read(context, build)?;
    let _held = store.hold().await?;
    let mut steps = Steps { context, engine, store, build, stages: BTreeMap::new() };
    let mut count = 0;
    let mut label = |shown: &str| {
        count += 1;
        format!("[{count}/{}] {shown}", plan.length())
    };
    let mut image = ImageDraft::default();
    for (number, stage) in &plan.stages {
        steps.report(&label(&stage.from.shown), true);
        let start = steps
            .start_of(&stage.origin)
            .await
            .and_then(|state| state.image.check_as_base().map(|()| state));
        let mut state = start.map_err(|error| build.at_line(stage.from.line, error))?;
        for (instruction, from) in &stage.instructions {
            let label = label(&instruction.shown);
            let take = async {
                let Some(step) = state.apply(&plan.globals, instruction)? else {
                    steps.report(&label, true);
                    return Ok(None);
                };
                steps.take(&step, &state.image, from.as_ref(), &instruction.shown, &label).await
            };
            let layer =
                Box::pin(take).await.map_err(|error| build.at_line(instruction.line, error))?;
            state.image.add(layer);
        }
        image = state.image.clone();
        steps.stages.insert(*number, state);
    }
    store.store(&image, names)
}

impl Steps<'_> {
    fn report(&self, activity: &str, finished: bool) {
        (self.context.call.progress)(Progress::new(activity, 0, None, finished));
    }

    async fn start_of(&self, origin: &Origin) -> Result<StageState> {
        let name = match origin {
            Origin::Stage(number) => return Ok(self.stages[number].continued()),
            Origin::Image(name) => name,
        };
        let (call, mut found) = (&self.context.call, self.store.base(name).await);
        let is_missing =
            found.as_ref().is_err_and(|error| error.kind() == ErrorKind::ImageUnavailable);
        let pull = if self.build.pull { Pull::Always } else { call.pull };
        if let Some(images) = self.engine.images().filter(|_| name != build::plan::SCRATCH)
            && selection::must_pull(pull, is_missing, false)
        {
            images.pull(name, self.build.platform.as_ref(), call.progress.clone()).await?;
            found = self.store.base(name).await;
        }
        found.map(StageState::on)
    }

    /// Gives the layer that `step` makes over `below`, if it changes any file.
    async fn take(
        &self,
        step: &Step,
        below: &ImageDraft,
        from: Option<&Origin>,
        shown: &str,
        label: &str,
    ) -> Result<Option<Layer>> {
        let other = match from {
            Some(origin) => Some(self.start_of(origin).await?.image),
            None => None,
        };
        let mut input = match (step, &other) {
            (Step::Run(_), _) => String::new(),
            (Step::Copy(_), Some(image)) => image.layers.join(" "),
            (Step::Copy(copy), None) => self.store.digest(self.build, copy).await?,
        };
        if !self.build.no_cache
            && let Some(layer) = self.store.cached(&step.key(below, &input))?
        {
            self.report(&format!("{label} (cached)"), true);
            return Ok(layer);
        }
        self.report(label, false);
        let made = match (step, &other) {
            (Step::Run(run), _) => erased(|| self.run(run, below, shown)).await,
            (Step::Copy(copy), Some(image)) => {
                self.store.copy(below, CopyFrom::Image(image), copy).await.map(|made| made.0)
            }
            (Step::Copy(copy), None) => {
                self.store.copy(below, CopyFrom::Context(self.build), copy).await.map(
                    |(layer, digest)| {
                        // A file may have changed since the first reading.
                        input = digest;
                        layer
                    },
                )
            }
        };
        self.report(label, true);
        let layer = made?;
        self.store.remember(&step.key(below, &input), layer.as_ref())?;
        Ok(layer)
    }

    async fn run(&self, step: &RunStep, below: &ImageDraft, shown: &str) -> Result<Option<Layer>> {
        let context = self.context;
        let mut exclusive: Vec<_> =
            step.caches.iter().filter(|it| it.is_exclusive).map(|it| &it.name).collect();
        // Two builds must take them in one order.
        exclusive.sort();
        exclusive.dedup();
        let mut locks = Vec::new();
        for name in exclusive {
            locks.push(
                lock_for_build(context, &format!("{CACHE_GROUP}-{name}"), "a cache mount").await?,
            );
        }
        let image = self.store.store(below, &[])?;
        let mut helper = context.for_helper(run_sandbox::choices(
            step,
            image,
            self.engine.traits().runtime,
            &context.choices,
        ));
        helper.call.pull = Pull::Never;
        helper.call.group = Some(CACHE_GROUP.into());
        helper.call.rules =
            context.call.sample_build_rules.as_ref().unwrap_or(&context.call.rules).clone();
        (helper.call.look_up, helper.call.wording) =
            (context.call.look_up.clone(), context.call.wording);
        let sandbox = erased(|| Sandbox::open(helper, IfAbsent::Create)).await?;
        let run = async {
            if let Some((path, script)) = &step.script {
                sandbox.files().write(path, script.as_bytes()).await?;
            }
            let command = Command::program(&step.words)
                .user(step.user.as_deref().unwrap_or("0"))
                .workdir(&step.workdir);
            let output = sandbox
                .exec(command.one_stream().timeout(Duration::ZERO).max_output(MAX_OUTPUT))
                .await?;
            if output.success() {
                return self.store.commit(&sandbox.current().await.id).await;
            }
            let how = match output.outcome() {
                Outcome::OutOfMemory => "was killed for the memory limit".into(),
                _ => format!("failed with exit status {}", output.exit_code()),
            };
            Err(build::failed_run(shown, &how, &output.stdout_text(), output.notices()))
        };
        let made = Box::pin(run).await;
        sandbox.close().await.and(made)
    }
}
