//! Reading the settings from all their sources, and wiring the result to this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_core::{Call, Context, Shortcut, Task};
use sandbox_domain::caller::Caller;
use sandbox_domain::environment::{Forwarding, Variables};
use sandbox_domain::folders::{HOME, WORKSPACE};
use sandbox_domain::host_paths::{Found, Trace};
use sandbox_domain::identity::{Identity, Name};
use sandbox_domain::layout::Guarded;
use sandbox_domain::settings::{Choices, CwdMount, Draft, Options, SETTINGS, Value};
use sandbox_domain::{Error, Notice, Result, hermes_cache};

use super::env_file::EnvFile;
use super::hermes::Hermes;
use super::layers::{Entry, Source, layer};
use super::paths::{Follower, vet_read};
use super::{Purpose, Settings, toml_file};
use crate::Manager;
use crate::background::Helper;
use crate::engines::Adapters;
use crate::host::{LocalHost, uid, walk};
use crate::relay::Relays;

pub(super) struct Resolved {
    pub manager: Manager,
    pub host: LocalHost,
    pub reaper: bool,
    pub helper: Option<Helper>,
}

/// All that the sources say.
struct Read {
    choices: Choices,
    options: Options,
    private: bool,
    /// The settings file, if it exists.
    file: Option<PathBuf>,
    hermes: Option<Hermes>,
    /// The ways to the files that were read.
    ways_read: Vec<Trace>,
}

/// An empty variable counts as unset.
fn variable(caller: &Caller, name: &str) -> Result<Option<String>> {
    let unreadable =
        || Error::invalid(format!("the value of {name} is not UTF-8"), "correct it, or unset it");
    caller
        .variable(name)
        .map(|value| value.to_str().map(String::from).ok_or_else(unreadable))
        .transpose()
}

impl Settings {
    pub(super) fn resolve(&self, purpose: Purpose) -> Result<Resolved> {
        let caller = Arc::new(crate::caller::capture());
        let follower = Follower::new(&caller);
        let Read { choices, options, private, file, hermes, ways_read } =
            self.read(purpose, &follower)?;
        let state_dir = options.state_dir.map_or_else(|| default_state_dir(&caller), Ok)?;
        let host = LocalHost { state_dir: real_path(&state_dir)? };
        vet_read(ways_read.into_iter().chain(self.ways_read.clone()), &host)?;
        let identity = Identity {
            owner: Identity::local_owner(Some(uid()), &host.state_dir),
            task: self.name(&caller, "task", self.task.as_ref(), "SANDBOX_TASK")?,
            profile: self.name(&caller, "profile", self.profile.as_ref(), "SANDBOX_PROFILE")?,
            namespace: options.label_namespace,
        };
        let env_file = options.env_file.map(|path| EnvFile { path, lenient: false });
        env_file.as_ref().map(|file| read_env_file(file, &caller, &host)).transpose()?;
        let secrets = Secrets {
            forwarding: Forwarding {
                forward: options.forward_env,
                passthrough: options.passthrough_env,
                blocked: options.blocked_env,
            },
            file: env_file.or(hermes.as_ref().map(|hermes| hermes.env_file.clone())),
            host: host.clone(),
        };
        let files =
            file.into_iter().chain(secrets.file.as_ref().map(|file| file.path.clone())).collect();
        let own_folder =
            |hermes: &Hermes| hermes.own_folder_notice(&host.state_dir, identity.task.as_str());
        let call = Call {
            private,
            recreate: self.recreate,
            pull: options.pull,
            cwd: options.cwd,
            timeout: options.timeout.limit(),
            env: options.env,
            here: caller.here.clone(),
            cache_dir: caller
                .base_folder("XDG_CACHE_HOME", ".cache")
                .map(|folder| folder.join("sandbox")),
            guarded: Guarded { files, state_dir: Some(state_dir), made_if_missing: Vec::new() },
            followed: follower
                .take()
                .into_iter()
                .map(|way| host.judge(way))
                .collect::<Result<_>>()?,
            progress: self.progress.clone().unwrap_or_else(|| Arc::new(|_| {})),
            notices: hermes
                .iter()
                .flat_map(|hermes| hermes.notices.clone())
                .chain(secrets.refusals())
                .collect(),
            creation_notices: hermes.iter().filter_map(own_folder).collect(),
            forwarded: Arc::new(move || secrets.values()),
        };
        let helper = self.helper.clone().map(|program| Helper { program, caller: caller.clone() });
        let shortcut = helper.clone().filter(|_| !private && options.relay).map(|helper| {
            Arc::new(Relays { host: host.clone(), identity: identity.clone(), helper })
                as Arc<dyn Shortcut>
        });
        let (machine, engines) = self.substitute.clone().unwrap_or_else(|| {
            (
                Arc::new(host.clone()),
                Arc::new(Adapters { state_dir: host.state_dir.clone(), caller: caller.clone() }),
            )
        });
        let task = Task::new(Context { identity, choices, call, host: machine, engines, shortcut });
        Ok(Resolved {
            manager: Manager { task, keep_stopped: options.keep_stopped },
            host,
            reaper: options.reaper,
            helper,
        })
    }

    fn read(&self, purpose: Purpose, follower: &Follower<'_>) -> Result<Read> {
        let (named, required) = self.settings_file(follower)?;
        let file = match &named {
            Some(file) if required || matches!(walk(file)?.found, Found::Some(..)) => {
                Some(file.clone())
            }
            _ => None,
        };
        file.as_deref().map(|file| self.vet_before_reading(file, follower.caller)).transpose()?;
        let mut hermes = file
            .as_deref()
            .filter(|file| is_yaml(file))
            .map(|file| Hermes::read(file, follower))
            .transpose()?;
        let mut entries = match (&mut hermes, &file) {
            (Some(hermes), _) => std::mem::take(&mut hermes.entries),
            (None, Some(file)) => toml_file::read(file, follower)?,
            (None, None) => Vec::new(),
        };
        let ways_read = follower.take();
        entries.extend(self.entries_over_the_file(follower.caller)?);

        // Hermes resolves relative paths from the current folder. Our file's are its own folder's, wherever it is used from.
        let file_folder = if hermes.is_some() {
            follower.caller.here.as_deref()
        } else {
            file.as_deref().and_then(Path::parent)
        };
        let (mut draft, choices) = layer(&entries, file_folder, follower)?;
        for (name, value) in &self.env {
            draft.env.get_or_insert_default().insert(name.parse()?, value.parse()?);
        }
        if let Some(hermes) = &hermes {
            apply_hermes(hermes, &mut draft, follower)?;
        }
        let private = purpose == Purpose::Private || draft.reuse == Some(false);
        if private && purpose == Purpose::Task {
            draft.given.persistent.get_or_insert(true);
        }
        let (given, options) = draft.finish();
        Ok(Read {
            choices: Choices { given, file: named, ..choices },
            options,
            private,
            file,
            hermes,
            ways_read,
        })
    }

    /// Asks the state folder that holds without the file, since a planted one may name another, and
    /// an error in it would quote it.
    fn vet_before_reading(&self, file: &Path, caller: &Caller) -> Result<()> {
        let way = walk(file)?;
        if way.links.is_empty() {
            return Ok(());
        }
        let (draft, _) = layer(&self.entries_over_the_file(caller)?, None, &Follower::new(caller))?;
        match draft.state_dir.or_else(|| default_state_dir(caller).ok()) {
            Some(folder) => vet_read([way], &LocalHost { state_dir: real_path(&folder)? }),
            None => Ok(()),
        }
    }

    /// The variables, and over them what the program set.
    fn entries_over_the_file(&self, caller: &Caller) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for setting in SETTINGS.iter().filter(|_| self.ambient) {
            let place = setting.variable();
            if let Some(value) = variable(caller, &place)? {
                entries.push(Entry {
                    key: setting.key.into(),
                    value: Value::Loose(value),
                    place,
                    source: Source::Variable,
                });
            }
        }
        for (key, value) in self.given.iter().cloned() {
            entries.push(Entry { key, value, place: String::new(), source: Source::Caller });
        }
        Ok(entries)
    }

    /// The file, and whether it must exist. None is ever looked for in the current folder, which a sandbox may have written.
    fn settings_file(&self, follower: &Follower<'_>) -> Result<(Option<PathBuf>, bool)> {
        let caller = follower.caller;
        let named = match &self.file {
            Some(file) => Some(
                file.to_str()
                    .ok_or_else(|| {
                        Error::invalid("the settings file's path is not UTF-8", "rename it")
                    })?
                    .to_owned(),
            ),
            None if self.ambient => variable(caller, "SANDBOX_CONFIG")?,
            None => None,
        };
        let usual =
            || Some(caller.base_folder("XDG_CONFIG_HOME", ".config")?.join("sandbox/config.toml"));
        match named {
            Some(file) => Ok((Some(follower.absolute(&file, caller.here.as_deref())?), true)),
            None => Ok((self.ambient.then(usual).flatten(), false)),
        }
    }

    fn name(
        &self,
        caller: &Caller,
        what: &str,
        given: Option<&String>,
        fallback: &str,
    ) -> Result<Name> {
        let name = if given.is_none() && self.ambient {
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

fn is_yaml(file: &Path) -> bool {
    file.extension()
        .is_some_and(|ending| ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml)))
}

/// Resolves the links in as much of `path` as exists. The owner of sandboxes is derived from this spelling.
fn real_path(path: &Path) -> Result<PathBuf> {
    let existing = path.ancestors().find(|existing| existing.exists()).unwrap_or(path);
    Ok(walk(existing)?
        .real
        .join(path.strip_prefix(existing).unwrap_or(path))
        .components()
        .collect())
}

fn apply_hermes(hermes: &Hermes, draft: &mut Draft, follower: &Follower<'_>) -> Result<()> {
    let cwd = hermes.cwd.as_deref().filter(|cwd| !matches!(*cwd, "." | "./" | "auto" | "cwd"));
    let start = if let Some(CwdMount::At(folder)) = &mut draft.given.mount_cwd {
        if let Some(cwd) = cwd.filter(|cwd| ![WORKSPACE, HOME].contains(cwd)) {
            *folder = follower.absolute(cwd, follower.caller.here.as_deref())?;
        }
        WORKSPACE
    } else {
        cwd.filter(|cwd| cwd.starts_with(['/', '~'])).unwrap_or(HOME)
    };
    draft.cwd.get_or_insert_with(|| start.into());
    let dirs = draft.given.readonly_dirs.get_or_insert_default();
    let volumes = draft.given.volumes.iter().flatten();
    let taken: Vec<_> = dirs
        .iter()
        .map(|dir| dir.target.clone())
        .chain(volumes.map(|volume| volume.target.clone()))
        .collect();
    dirs.extend(hermes.folders()?.into_iter().filter(|folder| !taken.contains(&folder.target)));
    draft.given = hermes_cache::narrowed(&draft.given);
    Ok(())
}

fn default_state_dir(caller: &Caller) -> Result<PathBuf> {
    let folder =
        caller.base_folder("XDG_DATA_HOME", ".local/share").map(|folder| folder.join("sandbox"));
    folder.ok_or_else(|| {
        Error::invalid("there is no home folder to keep state in", "set `state_dir`, or HOME")
    })
}

fn read_env_file(file: &EnvFile, caller: &Caller, host: &LocalHost) -> Result<Variables> {
    let follower = Follower::new(caller);
    let read = file.read(&follower);
    vet_read(follower.take(), host).and(read)
}

/// Where each command's forwarded values come from.
struct Secrets {
    forwarding: Forwarding,
    file: Option<EnvFile>,
    host: LocalHost,
}

impl Secrets {
    fn refusals(&self) -> Vec<Notice> {
        let advice = "is blocked; name it in forward_env to pass it on purpose";
        self.forwarding
            .refused()
            .map(|name| Notice::skipped(format!("passthrough_env: {} {advice}", name.as_str())))
            .collect()
    }

    fn values(&self) -> Result<Variables> {
        let (names, mut of_process) = (self.forwarding.names(), Variables::new());
        if names.is_empty() {
            return Ok(of_process);
        }
        let caller = crate::caller::capture();
        for name in &names {
            if let Some(value) = variable(&caller, name.as_str())? {
                of_process.insert((*name).clone(), value.parse()?);
            }
        }
        let file = self.file.as_ref().filter(|_| of_process.len() < names.len());
        let of_file = file.map(|file| read_env_file(file, &caller, &self.host)).transpose()?;
        Ok(self.forwarding.values(&of_process, &of_file.unwrap_or_default()))
    }
}
