//! One run of an agent, and what it has left behind.

use std::time::UNIX_EPOCH;

use sandbox_core::Task;
use sandbox_domain::Result;
use sandbox_domain::agent::entry::Agent;
use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::repository::refs::ObjectId;
use sandbox_domain::state::identity::Name;

use crate::settings::{SandboxKind, toml_file};
use crate::{Job, Sandbox, Settings};

/// What is known of an agent at its start.
pub struct Run {
    task: Task,
    agent: Agent,
    named_task: Option<Name>,
    is_mounted: bool,
    /// When it began, in seconds since 1970.
    started: u64,
    /// The commits that the branches were at.
    heads: Vec<String>,
}

/// What an agent has done. The counts come from the sandbox, and are only for the user's eyes.
pub struct Summary {
    /// Whether it worked in a mount, and not on a copy.
    pub is_mounted: bool,
    /// The files that `apply` would change or, in a mount, that are not committed. `None` if that cannot be told.
    pub files: Option<usize>,
    /// The commits that it made.
    pub commits: usize,
    /// How many of those are not on the sandbox's current branch.
    pub commits_elsewhere: usize,
    /// The hosts and requests that were refused.
    pub refused: Vec<String>,
}

async fn git(sandbox: &Sandbox, arguments: &[&str]) -> Option<String> {
    let arguments = [&["-C", WORKSPACE, "--no-optional-locks"], arguments].concat();
    sandbox
        .ask_git(&arguments)
        .await
        .inspect_err(|error| tracing::debug!(%error, "the summary goes without git"))
        .ok()
}

impl Run {
    /// `job` is the agent's, if it runs already.
    pub(super) async fn begin(
        task: Task,
        agent: Agent,
        named_task: Option<Name>,
        is_mounted: bool,
        sandbox: &Sandbox,
        job: Option<&Job>,
    ) -> Self {
        let mut heads = Vec::new();
        if job.is_none() {
            let listed = git(sandbox, &["rev-parse", "--branches"]).await.unwrap_or_default();
            let ids = listed.lines().filter(|line| ObjectId::parse(line.as_bytes()).is_ok());
            heads = ids.take(1000).map(String::from).collect();
        }
        let since =
            |job: &Job| job.started().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let started = job.map_or(task.context().host.now() / 1000, since);
        Self { task, agent, named_task, is_mounted, started, heads }
    }

    /// The run of a job that `attach` returns to.
    pub async fn of_job(settings: &Settings, sandbox: &Sandbox, job: &Job) -> Result<Self> {
        let resolved = settings.resolve_without_blocking(SandboxKind::LongLived).await?;
        let (task, agents) = (resolved.manager.task, toml_file::agents(resolved.agents.as_ref())?);
        let agent = agents.get(job.command().split(' ').next().unwrap_or_default()).cloned();
        let record = task.record().await?;
        let is_mounted = record.is_some_and(|it| it.metadata.effective().mount_cwd.dir().is_some());
        let named_task = resolved.names_a_task.then(|| task.context().identity.task.clone());
        Ok(Self::begin(task, agent.unwrap_or_default(), named_task, is_mounted, sandbox, Some(job))
            .await)
    }

    /// The task's name, if the next commands must give it.
    pub fn named_task(&self) -> Option<&str> {
        self.named_task.as_ref().map(Name::as_str)
    }

    /// How many commits of this run `tips` reach.
    async fn count_commits(&self, sandbox: &Sandbox, tips: &str) -> usize {
        let since = format!("--max-age={}", self.started);
        let mut arguments = vec!["rev-list", "--count", &since, tips, "--not", "--remotes"];
        arguments.extend(self.heads.iter().map(String::as_str));
        git(sandbox, &arguments).await.and_then(|count| count.trim().parse().ok()).unwrap_or(0)
    }

    /// Looks at what it has done. What cannot be told is left out.
    pub async fn summary(&self, sandbox: &Sandbox) -> Summary {
        let files = async {
            if self.is_mounted {
                return git(sandbox, &["status", "--porcelain"]).await.map(|it| it.lines().count());
            }
            let changes = sandbox.changes().unseen_by_user().list().await;
            changes
                .inspect_err(|error| tracing::debug!(%error, "the summary has no files"))
                .ok()
                .map(|it| it.len())
        };
        let commits = async {
            let all = self.count_commits(sandbox, "--branches").await;
            if all == 0 || self.is_mounted {
                return (all, 0);
            }
            (all, all.saturating_sub(self.count_commits(sandbox, "HEAD").await))
        };
        let ((commits, commits_elsewhere), files) = tokio::join!(commits, files);
        let log = self.task.network().log().await.unwrap_or_default();
        Summary {
            is_mounted: self.is_mounted,
            files,
            commits,
            commits_elsewhere,
            refused: self.agent.refused(&log, self.started),
        }
    }
}
