//! Reading the settings from all their sources, and wiring the result to this machine.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_copy::DiskCopies;
use sandbox_core::{Call, Context, Gates, Relay, Task};
use sandbox_domain::diagnostics::hint;
use sandbox_domain::mounts::host_paths::{PathKind, PathLookup, PathTrace};
use sandbox_domain::mounts::layout::ProtectedPaths;
use sandbox_domain::mounts::volumes::VolumeSource;
use sandbox_domain::network::requested_rules::RequestedRules;
use sandbox_domain::network::stored_rules;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::environment::{Forwarding, Variables};
use sandbox_domain::settings::{Choices, Options, SETTINGS, Value, hermes, misplaced};
use sandbox_domain::state::identity::{Identity, Name};
use sandbox_domain::{Error, Notice, Result};
use sandbox_snapshots::DiskStores;

use super::env_file::EnvFile;
use super::hermes::Hermes;
use super::layers::{SettingEntry, SettingSource, layer, variable};
use super::paths::{PathResolver, check_traces};
use super::secrets::Secrets;
use super::{SandboxKind, Settings, pipes, toml_file};
use crate::Manager;
use crate::background::job::Helper;
use crate::engines::Adapters;
use crate::host::{LocalHost, trace_path, uid};
use crate::relay::LocalRelay;

pub(super) struct Resolved {
    pub manager: Manager,
    pub host: LocalHost,
    pub reaper: bool,
    pub helper: Option<Helper>,
}

/// All that the sources say.
struct LoadedSettings {
    choices: Choices,
    options: Options,
    asked: RequestedRules,
    private: bool,
    /// The settings file, if it exists.
    file: Option<PathBuf>,
    hermes: Option<Hermes>,
    /// Those of the variables of Hermes's that refer to others.
    templates: Variables,
    /// Names the user's settings that a sample does not get.
    withheld: Option<sandbox_domain::Notice>,
    /// The sources of the volumes of Hermes's.
    made_if_missing: Vec<PathBuf>,
    /// The ways to the files that were read.
    files_read: Vec<PathTrace>,
}

impl Settings {
    pub(super) fn resolve(&self, kind: SandboxKind) -> Result<Resolved> {
        self.error.clone().map_or(Ok(()), Err)?;
        let caller = Arc::new(crate::caller::capture());
        let resolver = PathResolver::new(&caller);
        let LoadedSettings {
            choices,
            options,
            asked,
            private,
            file,
            hermes,
            templates,
            withheld,
            made_if_missing,
            files_read,
        } = self.read(kind, &resolver)?;
        let state_dir = options.state_dir.map_or_else(|| default_state_dir(&caller), Ok)?;
        let host = LocalHost { state_dir: real_path(&state_dir)? };
        check_traces(files_read.into_iter().chain(self.files_read.clone()), &host)?;
        let identity = Identity {
            owner: Identity::local_owner(Some(uid()), &host.state_dir),
            task: self.name(&caller, "task", self.task.as_ref(), "SANDBOX_TASK")?,
            profile: self.name(&caller, "profile", self.profile.as_ref(), "SANDBOX_PROFILE")?,
            namespace: options.label_namespace,
        };
        let env_file = options.env_file.map(|path| EnvFile { path, lenient: false });
        let secrets = Arc::new(Secrets {
            forwarding: Forwarding {
                forward: options.forward_env,
                passthrough: options.passthrough_env,
                blocked: options.blocked_env,
            },
            templates,
            managed_file: hermes.as_ref().map(|hermes| hermes.managed_env_file.clone()),
            file: env_file.clone().or(hermes.as_ref().map(|hermes| hermes.env_file.clone())),
            host: host.clone(),
        });
        // A pipe is read only when a value is needed, since its writer may be slow.
        secrets.read(env_file.as_ref().filter(|file| !pipes::is_pipe(&file.path)), &caller)?;
        let mut files = Vec::from_iter(file);
        let mut env_files = Vec::from_iter(&env_file);
        if let Some(hermes) = &hermes {
            files.extend(hermes.managed_file.clone());
            env_files.extend([&hermes.env_file, &hermes.managed_env_file]);
        }
        let env_files = existing_files(&env_files)?;
        let own_dir =
            |hermes: &Hermes| hermes.own_dir_notice(&host.state_dir, identity.task.as_str());
        let call = Call {
            private,
            recreate: self.recreate,
            from: self.from.clone(),
            pull: options.pull,
            cwd: options.cwd,
            timeout: options.timeout.limit(),
            env: options.env,
            caller: caller.clone(),
            cache_dir: caller.base_dir("XDG_CACHE_HOME", ".cache").map(|dir| dir.join("sandbox")),
            guarded: ProtectedPaths {
                files,
                env_files,
                state_dir: Some(state_dir),
                made_if_missing,
            },
            followed: resolver
                .take()
                .into_iter()
                .map(|trace| host.classify_links(trace))
                .collect::<Result<_>>()?,
            progress: self.progress.clone().unwrap_or_else(|| Arc::new(|_| {})),
            wording: self.wording.unwrap_or(hint::for_library),
            notices: hermes
                .iter()
                .flat_map(|hermes| hermes.notices.clone())
                .chain(secrets.refusals())
                .chain(self.misspelled_variables(&caller))
                .collect(),
            creation_notices: hermes
                .iter()
                .flat_map(|hermes| hermes.creation_notices.iter().cloned().chain(own_dir(hermes)))
                .chain(secrets.unfilled_templates())
                .chain(withheld)
                .collect(),
            asked,
            settings_file: choices.file.clone(),
            rules_in: {
                let (host, caller) = (host.clone(), caller.clone());
                Arc::new(move |file| toml_file::rules_in(file, &caller, &host))
            },
            forwarded: {
                let secrets = secrets.clone();
                Arc::new(move || {
                    let secrets = secrets.clone();
                    Box::pin(pipes::without_blocking(move || secrets.values()))
                })
            },
            look_up: Arc::new(move |names| {
                let secrets = secrets.clone();
                let look_up = move || secrets.values_of(&names, &Variables::new());
                Box::pin(pipes::without_blocking(look_up))
            }),
        };
        let helper = self.helper.clone().map(|program| Helper {
            program,
            arguments: Vec::new(),
            caller: caller.clone(),
        });
        let gates =
            self.gates(&host, helper.as_ref(), &caller).filter(|_| self.substitute.is_none());
        let relay = helper.clone().filter(|_| !private && options.relay).map(|helper| {
            Arc::new(LocalRelay { host: host.clone(), identity: identity.clone(), helper })
                as Arc<dyn Relay>
        });
        let context = Context {
            identity,
            choices,
            call,
            relay,
            gates,
            host: Arc::new(host.clone()),
            engines: Arc::new(Adapters {
                state_dir: host.state_dir.clone(),
                caller,
                own: self.own.clone(),
            }),
            snapshots: Arc::new(DiskStores),
            copies: Arc::new(DiskCopies),
        };
        let task = Task::new(match &self.substitute {
            Some(substitute) => substitute(context),
            None => context,
        });
        Ok(Resolved {
            manager: Manager { task, keep_stopped: options.keep_stopped },
            host,
            reaper: options.reaper,
            helper,
        })
    }

    #[cfg(feature = "gate")]
    fn gates(
        &self,
        host: &LocalHost,
        helper: Option<&Helper>,
        caller: &Arc<Caller>,
    ) -> Option<Arc<dyn Gates>> {
        let own = self.gate_command.clone().map(|(program, arguments)| Helper {
            program,
            arguments,
            caller: caller.clone(),
        });
        // Another program could not reach a sandbox on this one's own runtime.
        let helper = own.or(helper.cloned()).filter(|_| self.own.is_none());
        Some(Arc::new(crate::gates::LocalGates::new(host.clone(), helper)))
    }

    #[cfg(not(feature = "gate"))]
    fn gates(&self, _: &LocalHost, _: Option<&Helper>, _: &Arc<Caller>) -> Option<Arc<dyn Gates>> {
        None
    }

    fn read(&self, kind: SandboxKind, resolver: &PathResolver<'_>) -> Result<LoadedSettings> {
        let (named, required) = self.settings_file(resolver)?;
        let file = match &named {
            Some(file) if required || matches!(trace_path(file)?.found, PathLookup::Some(..)) => {
                Some(file.clone())
            }
            _ => None,
        };
        file.as_deref().map(|file| self.check_before_reading(file, resolver.caller)).transpose()?;
        let mut hermes = file
            .as_deref()
            .filter(|file| is_yaml(file))
            .map(|file| Hermes::read(file, resolver))
            .transpose()?;
        let mut entries = match (&mut hermes, &file) {
            (Some(hermes), _) => std::mem::take(&mut hermes.entries),
            (None, Some(file)) => toml_file::read(file, resolver)?,
            (None, None) => Vec::new(),
        };
        let files_read = resolver.take();
        let over = self.entries_over_the_file(resolver.caller)?;
        let is_of_hermes =
            |key: &str| hermes.is_some() && over.iter().all(|entry| entry.key != key);
        let (env_is_of_hermes, volumes_are_of_hermes) =
            (is_of_hermes("env"), is_of_hermes("volumes"));
        entries.extend(over);
        let withheld = self.withhold_from_sample(&mut entries);
        let beneath = self.defaults.iter().cloned().map(|(key, value)| SettingEntry {
            key,
            value,
            place: String::new(),
            source: SettingSource::Implied,
        });
        entries.splice(..0, beneath);

        // Hermes resolves relative paths from the current directory. Our file's are its own directory's, wherever it is used from.
        let file_dir = if hermes.is_some() {
            resolver.caller.here.as_deref()
        } else {
            file.as_deref().and_then(Path::parent)
        };
        let (mut draft, choices) = layer(&entries, file_dir, resolver)?;
        draft.given.drop_unfit_defaults(|key| choices.implied.contains(key));
        let mut templates = Variables::new();
        if let Some(env) = draft.env.as_mut().filter(|_| env_is_of_hermes) {
            templates.extend(
                env.extract_if(.., |_, value| hermes::first_reference(value.expose()).is_some()),
            );
        }
        let mut made_if_missing = Vec::new();
        for volume in draft.given.volumes.iter().flatten().filter(|_| volumes_are_of_hermes) {
            // Hermes does not fill in `$HOME`, and nobody wants a directory of that name.
            if let VolumeSource::Host(path) = &volume.source
                && !path.to_string_lossy().contains('$')
            {
                made_if_missing.push(path.clone());
            }
        }
        for (name, value) in &self.env {
            templates.remove(&name.parse()?);
            draft.env.get_or_insert_default().insert(name.parse()?, value.parse()?);
        }
        if let Some(hermes) = hermes.as_ref().filter(|_| !self.withholds_the_file()) {
            hermes.add_dirs(&mut draft, resolver)?;
        }
        let private = kind == SandboxKind::Private || draft.reuse == Some(false);
        if private && kind == SandboxKind::LongLived {
            draft.given.persistent.get_or_insert(true);
        }
        let (given, options) = draft.finish();
        let mut choices = Choices { given, file: named, ..choices };
        let mut asked = stored_rules::settle(options.asked(), &mut choices)?;
        if self.needs_network {
            choices.implied.remove("network");
        }
        if let Some(file) = file.clone().filter(|file| toml_file::can_be_read_again(file)) {
            let source_of = |key: &str| entries.iter().rfind(|entry| entry.key == key);
            asked = asked.noting_file(file, |key| {
                source_of(key).is_some_and(|entry| entry.source == SettingSource::File)
            });
        }
        if let Some(key) = asked.needs_the_gate().filter(|_| !cfg!(feature = "gate")) {
            let message = format!("`{key}` needs the gate, which this build lacks");
            return Err(Error::unsupported(message, "build with the cargo feature `gate`"));
        }
        if let Some(file) = file
            .as_ref()
            .filter(|_| hermes.as_ref().is_some_and(|hermes| hermes.has_proxy) && !asked.opens())
        {
            return Err(hermes::proxy_refusal().within(file.display()));
        }
        Ok(LoadedSettings {
            choices,
            asked,
            options,
            private,
            file,
            hermes,
            templates,
            withheld,
            made_if_missing,
            files_read,
        })
    }

    /// Asks the state directory that holds without the file, since a planted one may name another, and
    /// an error in it would quote it.
    fn check_before_reading(&self, file: &Path, caller: &Caller) -> Result<()> {
        let trace = trace_path(file)?;
        if trace.links.is_empty() {
            return Ok(());
        }
        let (draft, _) =
            layer(&self.entries_over_the_file(caller)?, None, &PathResolver::new(caller))?;
        match draft.state_dir.or_else(|| default_state_dir(caller).ok()) {
            Some(dir) => check_traces([trace], &LocalHost { state_dir: real_path(&dir)? }),
            None => Ok(()),
        }
    }

    /// The variables, and over them what the program set.
    fn entries_over_the_file(&self, caller: &Caller) -> Result<Vec<SettingEntry>> {
        let mut entries = Vec::new();
        for setting in SETTINGS.iter().filter(|_| self.reads_environment) {
            let place = setting.variable();
            let is_emptied = misplaced::is_emptied_by_an_empty_variable(setting)
                && caller.variables.contains_key(OsStr::new(&place));
            if let Some(value) = variable(caller, &place)?.or(is_emptied.then(String::new)) {
                entries.push(SettingEntry {
                    key: setting.key.into(),
                    value: Value::Loose(value),
                    place,
                    source: SettingSource::Variable,
                });
            }
        }
        for (key, value) in self.given.iter().cloned() {
            entries.push(SettingEntry {
                key,
                value,
                place: String::new(),
                source: SettingSource::Caller,
            });
        }
        Ok(entries)
    }

    fn misspelled_variables(&self, caller: &Caller) -> Vec<Notice> {
        let names = caller.variables.keys().filter(|_| self.reads_environment);
        names
            .filter_map(|name| misplaced::near_miss(name.to_str()?, strsim::osa_distance))
            .collect()
    }

    /// The file, and whether it must exist. None is ever looked for in the current directory, which a sandbox may have written.
    fn settings_file(&self, resolver: &PathResolver<'_>) -> Result<(Option<PathBuf>, bool)> {
        let caller = resolver.caller;
        let named = match &self.file {
            Some(file) => Some(
                file.to_str()
                    .ok_or_else(|| {
                        Error::invalid("the settings file's path is not UTF-8", "rename it")
                    })?
                    .to_owned(),
            ),
            None if self.reads_environment => variable(caller, "SANDBOX_CONFIG")?,
            None => None,
        };
        let usual =
            || Some(caller.base_dir("XDG_CONFIG_HOME", ".config")?.join("sandbox/config.toml"));
        match named {
            Some(file) => Ok((Some(resolver.absolute(&file, caller.here.as_deref())?), true)),
            None => Ok((self.reads_environment.then(usual).flatten(), false)),
        }
    }

    fn name(
        &self,
        caller: &Caller,
        what: &str,
        given: Option<&String>,
        fallback: &str,
    ) -> Result<Name> {
        let name = if given.is_none() && self.reads_environment {
            variable(caller, fallback)?
        } else {
            given.cloned()
        };
        name.map_or_else(
            || Ok(Name::default()),
            |name| name.parse().map_err(|error: Error| error.within(what)),
        )
    }
}

/// Those of `files` that are regular files, each once and with no link in its path.
fn existing_files(files: &[&EnvFile]) -> Result<Vec<PathBuf>> {
    let mut existing = Vec::new();
    for file in files {
        let trace = trace_path(&file.path)?;
        if trace.kind() == Some(PathKind::File) && !existing.contains(&trace.real) {
            existing.push(trace.real);
        }
    }
    Ok(existing)
}

fn is_yaml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|ending| ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml)))
}

/// Resolves the links in as much of `path` as exists. The owner of sandboxes is derived from this spelling.
fn real_path(path: &Path) -> Result<PathBuf> {
    let existing = path.ancestors().find(|existing| existing.exists()).unwrap_or(path);
    Ok(trace_path(existing)?
        .real
        .join(path.strip_prefix(existing).unwrap_or(path))
        .components()
        .collect())
}

fn default_state_dir(caller: &Caller) -> Result<PathBuf> {
    let dir = caller.base_dir("XDG_DATA_HOME", ".local/share").map(|dir| dir.join("sandbox"));
    dir.ok_or_else(|| {
        Error::invalid("there is no home directory to keep state in", "set `state_dir`, or HOME")
    })
}
