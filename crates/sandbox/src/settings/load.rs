//! Loads the settings from their sources: a front end's defaults, the file, the variables, and what the program set.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use sandbox_domain::mounts::host_paths::{PathLookup, PathTrace};
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::network::stored_rules;
use sandbox_domain::ports::Documents;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::environment::Variables;
use sandbox_domain::settings::remembered::Remembered;
use sandbox_domain::settings::{Choices, Draft, Options, SETTINGS, Value, misplaced};
use sandbox_domain::state::identity::{Identity, Name};
use sandbox_domain::state::task_state::TaskState;
use sandbox_domain::{Error, Notice, Result};

use super::hermes::Hermes;
use super::layers::{SettingEntry, SettingSource, layer, variable};
use super::paths::{PathResolver, check_traces};
use super::{SandboxKind, Settings, agents, compose, toml_file};
use crate::host::{LocalHost, default_state_dir, trace_path, uid};

/// What all the sources say together.
pub(super) struct LoadedSettings {
    /// The settings file's table `agents`.
    pub agents: Option<SettingEntry>,
    pub names_a_task: bool,
    pub identity: Identity,
    /// `state_dir` as it was written.
    pub state_dir: PathBuf,
    pub host: LocalHost,
    pub to_remember: Option<Remembered>,
    pub choices: Choices,
    pub options: Options,
    pub rules: RequestedRules,
    pub private: bool,
    /// The settings file, if it exists.
    pub file: Option<PathBuf>,
    pub hermes: Option<Hermes>,
    /// What a sample does not get of the user's settings, and a service of its Compose file.
    pub creation_notices: Vec<Notice>,
    pub sample_build_rules: Option<RequestedRules>,
    pub files_read: Vec<PathTrace>,
}

impl Settings {
    /// Reads every source, and lays them over each other.
    pub(super) fn load(
        &self,
        kind: SandboxKind,
        resolver: &PathResolver<'_>,
    ) -> Result<LoadedSettings> {
        let (named, file) = self.settings_file(resolver)?;
        let (mut entries, mut hermes) = self.read_file(file.as_deref(), resolver)?;
        let files_read = resolver.take();
        let of_file =
            |entry: &mut SettingEntry| entry.key == "agents" && entry.source == SettingSource::File;
        let agents = entries.extract_if(.., of_file).last();
        if agents.is_some() {
            toml_file::agents(agents.as_ref())?;
        }
        let overrides = self.entries_over_the_file(resolver.caller)?;
        let overridden: Vec<_> = overrides.iter().map(|entry| entry.key.clone()).collect();
        entries.extend(overrides);
        let of_agent =
            self.for_agent.as_ref().map(|it| it.take_rules(&mut entries, resolver)).transpose()?;
        // Hermes resolves relative paths from the current directory. Our file's are its own directory's, wherever it is used from.
        let file_dir = match hermes {
            Some(_) => resolver.caller.here.as_deref(),
            None => file.as_deref().and_then(Path::parent),
        };
        let mut users = Draft::default();
        if entries.iter().any(|entry| entry.key == "compose") {
            users = layer(&entries, file_dir, resolver)?.0;
        }
        let sample_build_rules = self.rules_for_builds(&entries, resolver)?;
        let withheld = self.withhold_from_sample(&mut entries);
        let implied = |(key, value): &(String, Value)| {
            SettingEntry::new(key, value.clone(), "", SettingSource::Implied)
        };
        entries.splice(..0, self.defaults.iter().map(implied));

        let (mut draft, mut choices) = layer(&entries, file_dir, resolver)?;
        let private = kind == SandboxKind::Private || draft.reuse == Some(false);
        let of_compose =
            compose::complete(&mut draft, &mut choices, &entries, users, private, resolver)?;
        draft.given.drop_unfit_defaults(|key| choices.implied.contains(key));
        if let Some(for_agent) = &self.for_agent {
            for_agent.move_cwd(&mut draft);
        }
        let mut env = Variables::new();
        for (name, value) in &self.env {
            env.insert(name.parse()?, value.parse()?);
        }
        if let Some(hermes) = &mut hermes {
            hermes.note_own_values(&mut draft, &overridden, &env);
            if !self.withholds_the_file() {
                hermes.add_dirs(&mut draft, resolver)?;
            }
        }
        draft.env.get_or_insert_default().extend(env);
        if private && kind == SandboxKind::LongLived {
            draft.given.persistent.get_or_insert(true);
        }
        let state_dir =
            draft.state_dir.clone().map_or_else(|| default_state_dir(resolver.caller), Ok)?;
        let host = LocalHost::at(&state_dir)?;
        let (identity, names_a_task) = self.identity(&draft, &host, resolver.caller)?;
        let last_entry = |key: &str| entries.iter().rfind(|entry| entry.key == key);
        let is_from_file =
            |key: &str| last_entry(key).is_some_and(|entry| entry.source == SettingSource::File);
        // Hermes names the variables of each command itself.
        let mut to_remember = None;
        if !private && hermes.is_none() && !self.is_sample {
            let file_of = |key: &str| named.clone().filter(|_| is_from_file(key));
            to_remember =
                Some(Remembered::given(&mut draft, file_of, toml_file::can_be_read_again));
            // A state that cannot be read is reported by what needs the rest of it.
            let state = host
                .load_state(&identity.name())
                .ok()
                .flatten()
                .filter(|_| self.substitute.is_none());
            if let Some(Ok(Some(state))) = state.map(|bytes| TaskState::decode(&bytes)) {
                state
                    .remembered
                    .apart_from(named.as_deref())
                    .fill_in(&mut draft, toml_file::can_be_read_again);
            }
        }
        let (given, options) = draft.finish();
        let mut choices = Choices { given, file: named, ..choices };
        let asked = RequestedRules { of_agent: of_agent.map(Box::new), ..options.asked() };
        let mut rules = stored_rules::reconcile_with_network(asked, &mut choices)?;
        if let Some(file) = file.clone().filter(|file| toml_file::can_be_read_again(file)) {
            rules = rules.with_file_rules(file, is_from_file);
        }
        if let Some(key) = rules.needs_the_gate().filter(|_| !cfg!(feature = "gate")) {
            let message = format!("`{key}` needs the gate, which this build lacks");
            return Err(Error::unsupported(message, "build with the cargo feature `gate`"));
        }
        if let Some(hermes) = &hermes {
            hermes.check_proxy(&rules)?;
        }
        Ok(LoadedSettings {
            agents,
            names_a_task,
            identity,
            state_dir,
            host,
            to_remember,
            choices,
            rules,
            options,
            private,
            file,
            hermes,
            creation_notices: withheld.into_iter().chain(of_compose).collect(),
            sample_build_rules,
            files_read,
        })
    }

    /// The settings file's path, and the same again if it is to be read: the usual file need not exist.
    ///
    /// None is ever looked for in the current directory, which a sandbox may have written.
    fn settings_file(
        &self,
        resolver: &PathResolver<'_>,
    ) -> Result<(Option<PathBuf>, Option<PathBuf>)> {
        let caller = resolver.caller;
        let not_utf8 = || Error::invalid("the settings file's path is not UTF-8", "rename it");
        let named = match &self.file {
            Some(file) => Some(file.to_str().ok_or_else(not_utf8)?.to_owned()),
            None if self.reads_environment => variable(caller, "SANDBOX_CONFIG")?,
            None => return Ok((None, None)),
        };
        if let Some(named) = named {
            let file = resolver.absolute(&named, caller.here.as_deref())?;
            return Ok((Some(file.clone()), Some(file)));
        }
        let Some(dir) = caller.base_dir("XDG_CONFIG_HOME", ".config") else {
            return Ok((None, None));
        };
        let usual = dir.join("sandbox/config.toml");
        let exists = matches!(trace_path(&usual)?.found, PathLookup::Some(..));
        Ok((Some(usual.clone()), exists.then_some(usual)))
    }

    /// Reads the settings file, which is ours or Hermes Agent's.
    fn read_file(
        &self,
        file: Option<&Path>,
        resolver: &PathResolver<'_>,
    ) -> Result<(Vec<SettingEntry>, Option<Hermes>)> {
        let Some(file) = file else { return Ok((Vec::new(), None)) };
        self.check_before_reading(file, resolver.caller)?;
        if Hermes::is_its_file(file) {
            Hermes::read(file, resolver).map(|(entries, hermes)| (entries, Some(hermes)))
        } else {
            Ok((toml_file::read(file, resolver)?, None))
        }
    }

    /// Refuses a settings file that is reached through a link that a sandbox could have made.
    ///
    /// It asks the state directory that holds without the file, since a planted one may name another, and an error in it would quote it.
    fn check_before_reading(&self, file: &Path, caller: &Caller) -> Result<()> {
        let trace = trace_path(file)?;
        if trace.links.is_empty() {
            return Ok(());
        }
        let entries = self.entries_over_the_file(caller)?;
        let (draft, _) = layer(&entries, None, &PathResolver::new(caller))?;
        match draft.state_dir.or_else(|| default_state_dir(caller).ok()) {
            Some(dir) => check_traces([trace], &LocalHost::at(&dir)?),
            None => Ok(()),
        }
    }

    /// The `SANDBOX_*` variables, and over them what the program set.
    fn entries_over_the_file(&self, caller: &Caller) -> Result<Vec<SettingEntry>> {
        let mut entries = Vec::new();
        for setting in SETTINGS.iter().filter(|_| self.reads_environment) {
            let name = setting.variable();
            let is_emptied = misplaced::is_emptied_by_an_empty_variable(setting)
                && caller.variables.contains_key(OsStr::new(&name));
            if let Some(text) = variable(caller, &name)?.or(is_emptied.then(String::new)) {
                let value = Value::Loose(text);
                entries.push(SettingEntry::new(setting.key, value, name, SettingSource::Variable));
            }
        }
        for (key, value) in &self.given {
            entries.push(SettingEntry::new(key, value.clone(), "", SettingSource::Caller));
        }
        Ok(entries)
    }

    /// A notice for each variable whose name is nearly a setting's.
    pub(super) fn misspelled_variables(&self, caller: &Caller) -> Vec<Notice> {
        let names = caller.variables.keys().filter(|_| self.reads_environment);
        names.filter_map(|name| misplaced::near_miss(name.to_str()?)).collect()
    }

    /// The call's task, and whether the call names it.
    fn identity(
        &self,
        draft: &Draft,
        host: &LocalHost,
        caller: &Caller,
    ) -> Result<(Identity, bool)> {
        let named = self.name("task", self.task.as_deref(), caller)?;
        let mut identity = Identity {
            owner: Identity::local_owner(Some(uid()), &host.state_dir),
            task: named.clone().unwrap_or_default(),
            profile: self.name("profile", self.profile.as_deref(), caller)?.unwrap_or_default(),
            namespace: draft.label_namespace.clone().unwrap_or_default(),
        };
        if let Some(here) =
            caller.here.as_ref().filter(|_| self.follows_bindings && named.is_none())
            && let Some(binding) = agents::nearest_binding(host, &identity, here)?
        {
            identity.task = binding.task;
        }
        Ok((identity, named.is_some()))
    }

    /// The name of the task or the profile: `given`, or else `SANDBOX_TASK` or `SANDBOX_PROFILE`.
    fn name(&self, what: &str, given: Option<&str>, caller: &Caller) -> Result<Option<Name>> {
        let mut name = given.map(String::from);
        if name.is_none() && self.reads_environment {
            name = variable(caller, &format!("SANDBOX_{}", what.to_ascii_uppercase()))?;
        }
        name.map(|name| name.parse().map_err(|error: Error| error.within(what))).transpose()
    }
}
