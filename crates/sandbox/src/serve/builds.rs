//! Building a template: its steps run in a private sandbox, under the server's own limits and rules, and a snapshot keeps the result.
//!
//! An engine's builder is not used, since it would give a client's steps the whole network.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sandbox_core::{Command, Event, Sandbox};
use sandbox_domain::serve::egress::Egress;
use sandbox_domain::serve::launch::Launch;
use sandbox_domain::serve::lease::Lease;
use sandbox_domain::serve::recipe::{
    Base, COPY_SCRIPT, Recipe, Step, copy_source, expansion_script,
};
use sandbox_domain::serve::template::{
    BASE, Build, BuildLog, HEARTBEAT_INTERVAL, Status, Template, not_found,
};
use sandbox_domain::{Error, ErrorKind, Notice, Result};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::backend::{Backend, Handle};
use super::served::{Served, how_it_ended};
use super::templates::SNAPSHOT;

const STEP_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// How long a build watches a start command that is ready. A ready command may pass before that has come to fail.
const START_PROBATION: Duration = Duration::from_millis(500);
const LOG_INTERVAL: u64 = 200;
const MAX_LINE: usize = 1000;
/// How many of a failed step's last lines its error has.
const TAIL_LINES: usize = 20;
/// The image that E2B's clients name when a template has no other.
const DEFAULT_IMAGE: &str = "e2bdev/base";

/// What a sandbox with the server's settings turned out to be like.
pub struct Trial {
    /// Whether it can have more users than one.
    pub has_users: bool,
    /// Whether it has the shell that E2B's clients run commands in.
    pub has_bash: bool,
    /// What its start had to tell.
    pub notices: Vec<Notice>,
}

/// One build while it runs.
struct Builder<'a> {
    backend: &'a Backend,
    served: Served,
    log: &'a mpsc::Sender<String>,
}

impl Backend {
    /// Starts and ends a sandbox of the template `base`, which also pulls its image.
    pub async fn try_base(&self) -> Result<Trial> {
        let (sandbox, served) = self.open_private(Lease::default()).await?;
        let has_bash = sandbox.files().exists("/bin/bash").await != Ok(false);
        let trial =
            Trial { has_users: served.has_users(), has_bash, notices: sandbox.take_notices() };
        sandbox.close().await.map(|()| trial)
    }

    /// Checks a recipe for a build that waits for one, and carries it out in the background.
    pub async fn start_build(
        self: &Arc<Self>,
        owner: &str,
        template: &str,
        build: &str,
        recipe: Recipe,
    ) -> Result<()> {
        let template = self.template(owner, template).await?;
        let mut build = template.build(build).ok_or_else(|| not_found(build))?.clone();
        let base = self.base_of(owner, &recipe).await;
        let begin = |stored: &mut Build| {
            if stored.status != Status::Waiting {
                return Err(Error::new(
                    ErrorKind::Conflict,
                    "this build has had its steps",
                    "request another",
                ));
            }
            stored.status = match &base {
                Ok(_) => Status::Building,
                Err(error) => Status::Failed { step: None, reason: error.message().into() },
            };
            Ok(())
        };
        self.change_build(&template.id, &build.id, begin).await?;
        let base = base?;
        build.launch = Launch { size: build.launch.size.or(base.size), ..base };
        let backend = self.clone();
        tokio::spawn(async move {
            let (log, lines) = mpsc::channel(256);
            let requested = build.clone();
            let work = async {
                let log = log;
                let _turn = backend.builds.acquire().await;
                build.status = Box::pin(backend.build(&template, &mut build, recipe, &log)).await;
            };
            tokio::join!(work, backend.keep_log(&template.id, &requested, lines));
            if let Err(error) = backend.finish_build(&template.id, &build, None).await {
                tracing::info!(%error, "a build's result was not kept");
            }
        });
        Ok(())
    }

    async fn base_of(&self, owner: &str, recipe: &Recipe) -> Result<Launch> {
        recipe.check()?;
        if recipe.needs_snapshot() {
            self.require_snapshots("a template that runs commands or copies files")?;
        }
        let base = match &recipe.base {
            Base::Image(image) if image.trim_end_matches(":latest") == DEFAULT_IMAGE => {
                self.base_launch()
            }
            Base::Image(image) => Launch { image: Some(image.clone()), ..Launch::default() },
            Base::Template(reference) => self.launch_of(owner, reference).await?.2,
        };
        self.ceiling.choices_for(&base, &Egress::default()).map(|_| base)
    }

    async fn open_private(&self, lease: Lease) -> Result<(Sandbox, Served)> {
        let mut context = self.context_for_new(BASE, &lease.launch, &lease.egress)?;
        context.call.private = true;
        let sandbox = self.open_new(context, &lease.launch).await?;
        match Handle::new(&sandbox, &lease).await {
            Ok(handle) => Ok((sandbox, handle.serving(lease))),
            Err(error) => sandbox.close().await.and(Err(error)),
        }
    }

    /// Runs the steps, and leaves what the template's sandboxes start from in `build`.
    async fn build(
        &self,
        template: &Template,
        build: &mut Build,
        recipe: Recipe,
        log: &mpsc::Sender<String>,
    ) -> Status {
        let failed = |step, error: Error| Status::Failed { step, reason: error.message().into() };
        let lease = Lease {
            owner: template.owner.clone(),
            template_id: template.id.clone(),
            launch: build.launch.clone(),
            ..Lease::default()
        };
        let (sandbox, served) = match self.open_private(lease).await {
            Ok(opened) => opened,
            Err(error) => return failed(None, error),
        };
        let mut builder = Builder { backend: self, served, log };
        let steps = async {
            builder.served.make_user_and_workdir().await.map_err(|error| failed(None, error))?;
            for (number, step) in (1..).zip(&recipe.steps) {
                builder.say(format!("[{number}/{}] {step}", recipe.steps.len())).await;
                builder
                    .carry_out(step)
                    .await
                    .map_err(|error| failed(Some(number), error.within(step)))?;
            }
            builder.finish(build.holder(), recipe).await.map_err(|error| failed(None, error))
        };
        let status = steps.await.err().unwrap_or(Status::Ready);
        build.launch = builder.served.lease.launch;
        if let Err(error) = sandbox.close().await {
            tracing::warn!(%error, "a build's sandbox is left to the reaper");
        }
        status
    }

    /// Stores the lines of a build's log as they come, and meanwhile shows other servers that it goes on.
    async fn keep_log(&self, template: &str, build: &Build, mut lines: mpsc::Receiver<String>) {
        let mut is_open = true;
        while is_open {
            let mut batch = Vec::new();
            let (mut wait, mut is_quiet) =
                (Box::pin(sleep(Duration::from_millis(HEARTBEAT_INTERVAL))), true);
            while is_open {
                tokio::select! {
                    () = &mut wait => break,
                    line = lines.recv() => match line {
                        Some(line) => batch.push((self.now(), line)),
                        None => is_open = false,
                    },
                }
                if std::mem::take(&mut is_quiet) {
                    wait = Box::pin(sleep(Duration::from_millis(LOG_INTERVAL)));
                }
                batch.truncate(4096);
            }
            let add = |log: &mut Option<BuildLog>| {
                log.get_or_insert_default().add(batch.iter().cloned());
                Ok(())
            };
            let added = self.store.change(&build.log_id(), add).await;
            if let Err(error) = added.and(self.change_build(template, &build.id, |_| Ok(())).await)
            {
                tracing::info!(%error, "a part of a build's log was not kept");
            }
        }
    }

    async fn change_build(
        &self,
        template: &str,
        id: &str,
        edit: impl Fn(&mut Build) -> Result<()>,
    ) -> Result<()> {
        let edit = |template: &mut Template| {
            let build =
                template.builds.iter_mut().find(|it| it.id == id).ok_or_else(|| not_found(id))?;
            build.updated = self.now();
            edit(build)
        };
        self.change_template(template, edit).await
    }
}

impl Builder<'_> {
    async fn say(&self, line: String) {
        // The log's reader outlives the build.
        let _ = self.log.send(line).await;
    }

    async fn carry_out(&mut self, step: &Step) -> Result<()> {
        let served = &self.served;
        match step {
            Step::Run { script, user } => self.run(served.script(script, user.as_deref())).await,
            Step::Copy { upload, source, target, owner, mode } => {
                let archive = format!("/tmp/.template-{}", self.backend.random_hex(12));
                let content = self.backend.open_upload(&served.lease.owner, upload).await?;
                served.files(Some("root")).write_from(&archive, content).await?;
                let (source, target) = (copy_source(source), self.absolute(target).await?);
                let owner = served.user(owner.as_deref()).unwrap_or_default();
                let words = [
                    "/bin/sh",
                    "-c",
                    COPY_SCRIPT,
                    "copy",
                    &archive,
                    &source,
                    &target,
                    owner,
                    mode.as_deref().unwrap_or_default(),
                ];
                self.run(served.program(words, Some("root"), Some("/"))).await
            }
            Step::Env(pairs) => {
                let mut expanded = Vec::new();
                for (name, value) in pairs {
                    expanded.push((name.clone(), self.expand(value).await?));
                }
                self.served.lease.launch.add_variables(expanded)
            }
            Step::Workdir(dir) => {
                self.served.lease.launch.workdir = Some(self.absolute(dir).await?);
                self.served.make_user_and_workdir().await
            }
            Step::User(user) => {
                self.served.lease.launch.user = Some(user.clone());
                self.served.make_user_and_workdir().await
            }
        }
    }

    /// Saves the result, and then tries the template's start and ready commands, which each of its sandboxes runs anew.
    async fn finish(&mut self, holder: String, recipe: Recipe) -> Result<()> {
        let launch = &mut self.served.lease.launch;
        // One that starts from another template needs its own snapshot, since that may be deleted.
        if recipe.needs_snapshot() || launch.snapshot.is_some() {
            self.served.sandbox.kill_processes().await?;
            Box::pin(self.served.sandbox.save_snapshot_for(&holder.parse()?, SNAPSHOT, false))
                .await?;
            launch.snapshot = Some(holder);
        }
        if recipe.start.is_some() || recipe.ready.is_some() {
            (launch.start, launch.ready) = (recipe.start, recipe.ready);
        }
        self.served.start_program(START_PROBATION).await
    }

    /// Where a step's path leads from the working directory.
    async fn absolute(&self, path: &str) -> Result<String> {
        let path = self.expand(path).await?;
        let (start, rest) = match path.strip_prefix("~/") {
            _ if path.starts_with('/') => return Ok(path),
            Some(rest) => ("~".into(), rest),
            None => (self.served.path(""), &*path),
        };
        let start = self.served.files(None).stat(&start).await?;
        Ok(Path::new(start.path()).join(rest).display().to_string())
    }

    /// Fills in the variables that `text` names, of the image and of earlier steps.
    async fn expand(&self, text: &str) -> Result<String> {
        let Some(script) = expansion_script(text) else { return Ok(text.into()) };
        let output = self
            .served
            .sandbox
            .exec(self.served.program(["/bin/sh", "-c", &script], None, Some("/")))
            .await?;
        if !output.success() {
            return Err(Error::invalid(
                format!("filling in its variables {}", how_it_ended(&output, output.stderr())),
                "write a lone $ as \\$",
            ));
        }
        Ok(String::from_utf8_lossy(output.stdout()).into())
    }

    /// Runs a step's command, and logs what it prints.
    async fn run(&self, command: Command) -> Result<()> {
        let mut process = self
            .served
            .sandbox
            .spawn_detached(command.one_stream().timeout(STEP_TIMEOUT), "", None)
            .await?;
        let (mut line, mut tail) = (Vec::new(), VecDeque::new());
        loop {
            let (bytes, output) = match process.next().await? {
                Event::Stdout(bytes) | Event::Stderr(bytes) => (bytes, None),
                Event::Finished(output) => (b"\n".into(), Some(output)),
                _ => continue,
            };
            for part in bytes.split_inclusive(|byte| b"\r\n".contains(byte)) {
                line.extend(part.iter().take(MAX_LINE.saturating_sub(line.len())));
                if !part.last().is_some_and(|byte| b"\r\n".contains(byte)) {
                    continue;
                }
                let text = String::from_utf8_lossy(std::mem::take(&mut line).trim_ascii_end())
                    .into_owned();
                if !text.is_empty() {
                    tail.push_back(text.clone());
                    tail.drain(..tail.len().saturating_sub(TAIL_LINES));
                    self.say(text).await;
                }
            }
            match output {
                Some(output) if output.success() => return Ok(()),
                Some(output) => {
                    tail.extend(output.notices().iter().map(|notice| notice.message().into()));
                    tail.push_front(format!("it {}", how_it_ended(&output, &[])));
                    return Err(Error::invalid(Vec::from(tail).join("\n"), "correct that step"));
                }
                None => {}
            }
        }
    }
}
