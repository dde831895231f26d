//! From the caller's settings and directory to those of an agent's task.

use std::path::{Path, PathBuf};

use sandbox_core::Task;
use sandbox_domain::agent::entry::Agent;
use sandbox_domain::agent::{directory, program};
use sandbox_domain::mounts::directories::WORKSPACE;
use sandbox_domain::network::requested_rules::AgentRules;
use sandbox_domain::settings::Network;
use sandbox_domain::settings::environment::Variables;
use sandbox_domain::state::identity::{Identity, Name};
use sandbox_domain::working_copy::incoming::check_not_home;
use sandbox_domain::{Error, Result};
use sandbox_protocol::shell_quote;

use super::binding::{self, find_task, load_record};
use super::files;
use super::run::Run;
use crate::host::LocalHost;
use crate::settings::agents::ForAgent;
use crate::settings::resolve::Resolved;
use crate::settings::{SandboxKind, toml_file, with_default};
use crate::{Command, Job, Notice, Rules, Sandbox, Settings};

/// What to start.
#[derive(Clone, Copy)]
pub enum AgentChoice<'a> {
    /// An agent that has an entry.
    Named(&'a str),
    /// Any program. It gets no key, hosts or files of its own.
    Program(&'a str),
}

/// One start of an agent: [`new`](Self::new), [`bind`](Self::bind), [`open`](Self::open), and then [`prepare`](Self::prepare).
pub struct Launch {
    agent: Agent,
    arguments: Vec<Vec<u8>>,
    settings: Settings,
    /// The task, before the agent's own rules are known.
    task: Task,
    host: LocalHost,
    /// The directory to bind the task to, unless it is bound already or the caller named it.
    to_bind: Option<PathBuf>,
    /// What a command needs to mean this task: `--task NAME`, or nothing.
    named_task: Option<Name>,
    /// The caller's directory, as a path from the project's.
    subdirectory: PathBuf,
    elsewhere: Option<Notice>,
    is_mounted: bool,
    is_offline: bool,
    is_new: bool,
    /// The values of the agent's secrets and its base URL, as the caller has them.
    values: Variables,
    base_url: Option<(String, String)>,
}

impl Launch {
    /// Finds the agent and its task. It changes nothing.
    pub async fn new(
        settings: &Settings,
        choice: AgentChoice<'_>,
        arguments: Vec<Vec<u8>>,
    ) -> Result<Self> {
        let mut settings = settings.clone();
        settings.for_agent = Some(ForAgent::default());
        let Resolved { agents, names_a_task, manager, host, .. } =
            settings.resolve_without_blocking(SandboxKind::LongLived).await?;
        let (context, agents) = (manager.task.context(), toml_file::agents(agents.as_ref())?);
        let agent = match choice {
            AgentChoice::Named(name) => agents.get(name)?.clone(),
            AgentChoice::Program("") => {
                return Err(Error::invalid("the program's name is empty", "give one after --"));
            }
            AgentChoice::Program(program) => Agent::of_program(program),
        };
        if context.call.private {
            return Err(Error::invalid(
                "an agent needs a task that lasts, and `reuse` is off",
                "give {set reuse=true}",
            ));
        }
        let here = context.call.caller.here.as_deref();
        let here = here.ok_or_else(|| {
            Error::invalid("the current directory is gone", "change to a project's")
        })?;
        let (mut dir, task, is_bound) = find_task(context, &host, here, names_a_task).await?;
        let identity = Identity { task, ..context.identity.clone() };
        let existing = load_record(&host, &identity.name()).await?.map(|record| record.metadata);
        let given = &context.choices.given;
        if let Some(own) = existing
            .as_ref()
            .and_then(|metadata| metadata.users_dir())
            .filter(|_| given.copy_cwd.is_none() && given.mount_cwd.is_none())
        {
            dir = own.into();
        }
        let is_mounted = directory::is_mounted(given, existing.as_ref());
        for (key, value) in directory::implied_settings(given, existing.as_ref()) {
            settings = with_default(settings, key, value.into());
        }
        if existing.is_none() {
            check_not_home("agent", &dir, context.call.caller.home.as_deref())?;
        }
        // With an image, a system's program such as `sh` is mounted only if the image turns out to lack it.
        let programs = agents
            .programs()
            .chain(agent.program().filter(|_| given.image.is_none()))
            .map(String::from);
        let rules = AgentRules { agent: agent.source_of_rules().into(), ..AgentRules::default() };
        settings.for_agent =
            Some(ForAgent { rules, dir: Some(dir.clone()), programs: programs.collect() });
        settings = settings.task(identity.task.as_str());
        let network = given.network.or(existing.as_ref().map(|it| it.effective().network));
        let task = if identity == context.identity {
            manager.task.clone()
        } else {
            settings.resolve_without_blocking(SandboxKind::LongLived).await?.manager.task
        };
        Ok(Self {
            agent,
            arguments,
            settings,
            task,
            host,
            subdirectory: here.strip_prefix(&dir).unwrap_or("".as_ref()).into(),
            elsewhere: directory::elsewhere(&dir, here),
            to_bind: (!names_a_task && !is_bound).then_some(dir),
            named_task: names_a_task.then_some(identity.task),
            is_mounted,
            is_offline: network.is_none_or(|network| network == Network::Off),
            is_new: existing.is_none(),
            values: Variables::new(),
            base_url: None,
        })
    }

    /// Looks up the agent's key, and decides which hosts it gets. It changes nothing.
    pub async fn find_key(&mut self) -> Result<()> {
        let call = &self.task.context().call;
        let stored = self.task.stored_rules().await?.unwrap_or_default();
        self.values = (call.look_up)(self.agent.variables_to_read()).await?;
        let access = self.agent.access(
            &self.values,
            &call.rules.with_additions(&stored.apart_from(self.agent.source_of_rules())),
        )?;
        self.base_url = access.base_url.map(|(name, url)| (name.as_str().into(), url));
        if let Some(for_agent) = &mut self.settings.for_agent {
            for_agent.rules.own = access.rules;
        }
        Ok(())
    }

    /// Binds the task to its directory. False if another directory has just taken its name, so that the start must begin again.
    pub async fn bind(&self) -> Result<bool> {
        let Some(dir) = &self.to_bind else { return Ok(true) };
        let (context, _lock) = (self.task.context(), binding::lock_bindings(&self.host)?);
        let (_, task, _) = find_task(context, &self.host, dir, false).await?;
        if task != context.identity.task {
            return Ok(false);
        }
        binding::bind(&self.host, &context.identity, dir).map(|()| true)
    }

    /// Opens the task's sandbox. If there is none after all, the directory is not left bound.
    pub async fn open(&self) -> Result<Sandbox> {
        let opened = async {
            let resolved = self.settings.resolve_without_blocking(SandboxKind::LongLived).await?;
            self.settings.open_resolved(resolved, Task::open_unprepared).await
        };
        let opened = opened.await;
        if opened.is_err() && self.to_bind.is_some() && self.task.record().await?.is_none() {
            binding::unbind(&self.host, &self.task.context().identity);
        }
        opened
    }

    /// Opens the task's sandbox as it is, if there is one.
    pub async fn open_if_there(&self) -> Option<Sandbox> {
        if self.is_new { None } else { self.task.clone().open_existing().await.ok() }
    }

    /// The running job that this start means, if there is one.
    pub async fn running_job(&self, sandbox: &Sandbox) -> Result<Option<Job>> {
        let is_meant = |job: &Job| {
            job.is_running()
                && job.has_screen()
                && self.agent.returns_to(&self.arguments, job.command())
        };
        Ok(sandbox.jobs().await?.into_iter().rfind(is_meant))
    }

    /// Whether the user is still to be asked about the rule `public`. From now on, they are not.
    pub async fn takes_offer_of_public(&self) -> Result<bool> {
        let mut memory = files::load_memory(self.task.context())?;
        if std::mem::replace(&mut memory.has_offered_public, true) || !self.is_offline {
            return Ok(false);
        }
        files::save_memory(self.task.context(), &memory)?;
        let rules = self.task.stored_rules().await?.unwrap_or_default().current;
        Ok(!rules.allow.contains(&"public".parse()?))
    }

    /// Gives the task the rule `public`.
    pub async fn allow_public(&self) -> Result<Vec<Notice>> {
        self.task.network().add(Rules::new().allow(["public"])).await
    }

    /// Brings the sandbox up to date with the user's directory and files, and gives the command that starts the agent.
    /// `adjust` adds the caller's own options to it.
    pub async fn prepare(
        &self,
        sandbox: &Sandbox,
        adjust: impl Fn(Command) -> Result<Command>,
    ) -> Result<(Command, Run, Vec<Notice>)> {
        // This comes first, or the user's own commits would count as the agent's.
        if self.is_mounted {
            sandbox.check_mounts(self.is_new).await?;
        }
        let sync = async {
            if self.is_mounted || self.is_new { Ok(()) } else { sandbox.sync_copy().await }
        };
        // Our own git must have ended before the program is seen to, or the sandbox would count as busy.
        let (run, synced) = tokio::join!(self.begin(sandbox, None), sync);
        synced.map_err(directory::sync_failed)?;
        let (command, notices) = self.command(sandbox, adjust).await?;
        Ok((command, run, notices))
    }

    async fn command(
        &self,
        sandbox: &Sandbox,
        adjust: impl Fn(Command) -> Result<Command>,
    ) -> Result<(Command, Vec<Notice>)> {
        let mut command = Command::shell(self.agent.script(&self.arguments, shell_quote));
        let own = self.agent.env.iter().map(|(name, value)| (name.as_str(), value.expose()));
        for (name, value) in own.chain(self.base_url.iter().map(|(name, url)| (&**name, &**url))) {
            command = command.env(name, value);
        }
        let mut start = Path::new(WORKSPACE).to_owned();
        // A directory that git ignores is not in a copy.
        if let Some(dir) =
            start.join(&self.subdirectory).to_str().filter(|_| self.subdirectory != Path::new(""))
            && sandbox.files().stat(dir).await.is_ok()
        {
            start = dir.into();
        }
        command = adjust(command.workdir(start.to_string_lossy()))?;
        if let Some(program) = self.agent.program() {
            let missing = program::missing(&self.agent, program);
            command = sandbox.provide_program(program, command, missing, self.is_new).await?;
        }
        let keys = self.agent.secrets.iter().filter_map(|secret| self.values.get(&secret.name));
        let keys: Vec<_> = keys.map(|key| key.expose()).collect();
        let mut notices = files::refresh(self.task.context(), sandbox, &self.agent, &keys).await?;
        notices.extend(self.elsewhere.clone());
        Ok((command, notices))
    }

    /// What the agent's job is listed as.
    pub fn title(&self) -> String {
        self.agent.title(&self.arguments)
    }

    /// Notes what is needed to tell, later, what the agent has done.
    pub async fn begin(&self, sandbox: &Sandbox, job: Option<&Job>) -> Run {
        let (agent, task) = (self.agent.clone(), self.named_task.clone());
        Run::begin(self.task.clone(), agent, task, self.is_mounted, sandbox, job).await
    }
}
