//! Layering the sources of settings, and wiring the result to this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_core::relay::Shortcut;
use sandbox_core::{Call, Task};
use sandbox_domain::caller::Caller;
use sandbox_domain::environment::{Forwarding, Variables};
use sandbox_domain::folders::{HOME, WORKSPACE};
use sandbox_domain::identity::{Identity, Name};
use sandbox_domain::settings::{
    Choices, CwdMount, Draft, Input, Runtime, SETTINGS, Setting, Value,
};
use sandbox_domain::{Error, Notice, Result, hermes_cache};

use super::env_file::EnvFile;
use super::hermes::Hermes;
use super::paths::{host_path, real_path};
use super::{Purpose, Settings, toml_file};
use crate::Manager;
use crate::background::Helper;
use crate::engines::Adapters;
use crate::host::{LocalHost, uid};
use crate::relay::Relays;

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Implied,
    File,
    Variable,
    Caller,
}

pub struct Entry {
    pub key: String,
    pub value: Value,
    /// Where it was written, for an error to name.
    pub place: String,
    pub source: Source,
}

pub(super) struct Resolved {
    pub manager: Manager,
    pub host: LocalHost,
    pub reaper: bool,
    pub helper: Option<Helper>,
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
        let caller = &Arc::new(crate::caller::capture());
        let here = caller.here.clone();
        let (file, required) = self.settings_file(caller)?;
        let present = file.as_deref().filter(|file| required || file.exists());
        let is_yaml = |file: &&Path| {
            file.extension().is_some_and(|ending| {
                ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml))
            })
        };
        let mut hermes =
            present.filter(is_yaml).map(|file| Hermes::read(file, caller)).transpose()?;
        let mut entries = match (&mut hermes, present) {
            (Some(hermes), _) => std::mem::take(&mut hermes.entries),
            (None, Some(file)) => toml_file::read(file)?,
            (None, None) => Vec::new(),
        };
        for name in SETTINGS.iter().filter(|_| self.ambient) {
            let place = name.variable();
            entries.extend(variable(caller, &place)?.map(|value| Entry {
                key: name.key.into(),
                value: Value::Loose(value),
                place,
                source: Source::Variable,
            }));
        }
        entries.extend(self.given.iter().map(|(key, value)| Entry {
            key: key.clone(),
            value: value.clone(),
            place: String::new(),
            source: Source::Caller,
        }));

        // Hermes resolves relative paths from the current folder. Our file's are its own folder's, wherever it is used from.
        let file_folder =
            if hermes.is_some() { here.as_deref() } else { present.and_then(Path::parent) };
        let (mut draft, mut choices) = layer(&entries, file_folder, caller)?;
        for (name, value) in &self.env {
            draft.env.get_or_insert_default().insert(name.parse()?, value.parse()?);
        }
        if let Some(hermes) = &hermes {
            apply_hermes(hermes, &mut draft, caller)?;
        }
        let private = purpose == Purpose::Private || draft.reuse == Some(false);
        if private && purpose == Purpose::Task {
            draft.given.persistent.get_or_insert(true);
        }
        let (given, options) = draft.finish();
        (choices.given, choices.file) = (given, file.clone());
        let forwarding = Forwarding {
            forward: options.forward_env,
            passthrough: options.passthrough_env,
            blocked: options.blocked_env,
        };

        let host = LocalHost {
            state_dir: real_path(&options.state_dir.map_or_else(|| default_state_dir(caller), Ok)?),
        };
        let identity = Identity {
            owner: Identity::local_owner(Some(uid()), &host.state_dir),
            task: self.name(caller, "task", self.task.as_ref(), "SANDBOX_TASK")?,
            profile: self.name(caller, "profile", self.profile.as_ref(), "SANDBOX_PROFILE")?,
            namespace: options.label_namespace,
        };
        let env_file = options.env_file.map(|path| EnvFile { path, lenient: false });
        env_file.as_ref().map(EnvFile::read).transpose()?;
        let env_file = env_file.or(hermes.as_ref().map(|hermes| hermes.env_file.clone()));
        let refused = forwarding.refused().map(|name| {
            Notice::skipped(format!(
                "passthrough_env: {} is blocked; name it in forward_env to pass it on purpose",
                name.as_str()
            ))
        });
        let call = Call {
            private,
            recreate: self.recreate,
            pull: options.pull,
            cwd: options.cwd,
            timeout: options.timeout.limit(),
            env: options.env,
            guarded: present
                .map(PathBuf::from)
                .into_iter()
                .chain(env_file.as_ref().map(|file| file.path.clone()))
                .collect(),
            progress: self.progress.clone().unwrap_or_else(|| Arc::new(|_| {})),
            notices: hermes
                .iter()
                .flat_map(|hermes| hermes.notices.clone())
                .chain(refused)
                .collect(),
            creation_notices: hermes
                .iter()
                .filter_map(|hermes| {
                    hermes.own_folder_notice(&host.state_dir, identity.task.as_str())
                })
                .collect(),
            forwarded: Arc::new(move || forwarded(&forwarding, env_file.as_ref())),
            here,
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
        let task = Task { identity, choices, call, host: machine, engines, shortcut };
        Ok(Resolved {
            manager: Manager { task, keep_stopped: options.keep_stopped },
            host,
            reaper: options.reaper,
            helper,
        })
    }

    /// The file, and whether it must exist. None is ever looked for in the current folder, which a sandbox may have written.
    fn settings_file(&self, caller: &Caller) -> Result<(Option<PathBuf>, bool)> {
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
            Some(file) => Ok((Some(host_path(&file, caller.here.as_deref(), caller)?), true)),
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

/// Applies the entries in order, so that a later one beats an earlier.
fn layer(
    entries: &[Entry],
    file_folder: Option<&Path>,
    caller: &Caller,
) -> Result<(Draft, Choices)> {
    let (mut draft, mut choices) = (Draft::default(), Choices::default());
    for Entry { key, value, place, source } in entries {
        let here = caller.here.as_deref();
        let base = if *source == Source::File { file_folder } else { here };
        let input = Input {
            value,
            resolve: &|path| host_path(path, base, caller),
            here: &|| host_path(".", here, caller),
        };
        let applied = find(key).and_then(|setting| {
            (setting.read)(&mut draft, &input).map_err(|error| error.within(key))
        });
        applied.map_err(|error| if place.is_empty() { error } else { error.within(place) })?;
        for (keys, belongs) in [
            (&mut choices.from_file, *source == Source::File),
            (&mut choices.implied, *source == Source::Implied),
        ] {
            let _ = if belongs { keys.insert(key.clone()) } else { keys.remove(key) };
        }
    }
    // What is stored with a sandbox says nothing of the settings that belong to a call.
    draft.given.runtime.take_if(|runtime| *runtime == Runtime::Auto);
    choices.from_file.retain(|key| draft.given.has(key));
    Ok((draft, choices))
}

fn find(key: &str) -> Result<&'static Setting> {
    Setting::named(key).ok_or_else(|| {
        let typed = key.chars().take(64).collect::<String>().to_ascii_lowercase();
        let likeness = |setting: &Setting| {
            if setting.row.hermes == key { 1.0 } else { strsim::jaro_winkler(setting.key, &typed) }
        };
        let nearest = SETTINGS.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        Error::invalid(
            format!(
                "there is no setting {key:?}; the nearest is `{}`",
                nearest.map_or("", |setting| setting.key)
            ),
            "correct its spelling; the reference lists the settings",
        )
    })
}

fn apply_hermes(hermes: &Hermes, draft: &mut Draft, caller: &Caller) -> Result<()> {
    let cwd = hermes.cwd.as_deref().filter(|cwd| !matches!(*cwd, "." | "./" | "auto" | "cwd"));
    let start = if let Some(CwdMount::At(folder)) = &mut draft.given.mount_cwd {
        if let Some(cwd) = cwd.filter(|cwd| ![WORKSPACE, HOME].contains(cwd)) {
            *folder = host_path(cwd, caller.here.as_deref(), caller)?;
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

fn forwarded(forwarding: &Forwarding, file: Option<&EnvFile>) -> Result<Variables> {
    let names = forwarding.names();
    if names.is_empty() {
        return Ok(Variables::new());
    }
    let (process, mut caller) = (crate::caller::capture(), Variables::new());
    for name in &names {
        caller.extend(
            variable(&process, name.as_str())?
                .map(|value| value.parse())
                .transpose()?
                .map(|value| ((*name).clone(), value)),
        );
    }
    let file = file.filter(|_| caller.len() < names.len()).map(EnvFile::read).transpose()?;
    Ok(forwarding.values(&caller, &file.unwrap_or_default()))
}
