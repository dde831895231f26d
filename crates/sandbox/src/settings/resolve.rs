//! Layering the sources of settings, and wiring the result to this machine.

use std::env::{self, VarError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;
use sandbox_core::relay::Shortcut;
use sandbox_core::{Call, Task};
use sandbox_domain::environment::{Forwarding, Variables};
use sandbox_domain::identity::{Identity, Name};
use sandbox_domain::mounts::{HOME, WORKSPACE};
use sandbox_domain::reaping::DEFAULT_KEEP_STOPPED;
use sandbox_domain::settings::{Choices, CwdMount, Pull};
use sandbox_domain::units::Span;
use sandbox_domain::{Error, Notice, Result};

use super::env_file::EnvFile;
use super::hermes::Hermes;
use super::table::{Draft, Input, SETTINGS, Setting};
use super::value::{Value, host_path, real_path};
use super::{Purpose, Settings, toml_file};
use crate::Manager;
use crate::engines::Adapters;
use crate::host::{LocalHost, uid};
use crate::relay::Relays;

const DEFAULT_TIMEOUT: Span = Span::seconds(180);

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
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(VarError::NotUnicode(_)) => Err(Error::invalid(
            format!("the value of {name} is not UTF-8"),
            "correct it, or unset it",
        )),
        result => Ok(result.ok().filter(|value| !value.is_empty())),
    }
}

impl Settings {
    pub(super) fn resolve(&self, purpose: Purpose) -> Result<Resolved> {
        let here = env::current_dir().ok();
        let (file, required) = self.settings_file(here.as_deref())?;
        let present = file.as_deref().filter(|file| required || file.exists());
        let is_yaml = |file: &&Path| {
            file.extension().is_some_and(|ending| {
                ["yaml", "yml"].iter().any(|yaml| ending.eq_ignore_ascii_case(yaml))
            })
        };
        let mut hermes = present.filter(is_yaml).map(Hermes::read).transpose()?;
        let mut entries = match (&mut hermes, present) {
            (Some(hermes), _) => std::mem::take(&mut hermes.entries),
            (None, Some(file)) => toml_file::read(file)?,
            (None, None) => Vec::new(),
        };
        for name in SETTINGS.iter().filter(|_| self.ambient) {
            let place = name.variable();
            entries.extend(variable(&place)?.map(|value| Entry {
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
        let (mut draft, mut choices) = layer(&entries, file_folder, here.as_deref())?;
        for (name, value) in &self.env {
            draft.env.insert(name.parse()?, value.parse()?);
        }
        if let Some(hermes) = &hermes {
            apply_hermes(hermes, &mut draft, here.as_deref())?;
        }
        let private = purpose == Purpose::Private || draft.reuse == Some(false);
        if private && purpose == Purpose::Task {
            draft.creation.persistent.get_or_insert(true);
        }
        (choices.given, choices.file) = (std::mem::take(&mut draft.creation), file.clone());

        let host = LocalHost {
            state_dir: real_path(&draft.state_dir.take().map_or_else(default_state_dir, Ok)?),
        };
        let identity = Identity {
            owner: Identity::local_owner(Some(uid()), &host.state_dir),
            task: self.name("task", self.task.as_ref(), "SANDBOX_TASK")?,
            profile: self.name("profile", self.profile.as_ref(), "SANDBOX_PROFILE")?,
            namespace: draft.namespace,
        };
        let env_file = draft.env_file.map(|path| EnvFile { path, lenient: false });
        env_file.as_ref().map(EnvFile::read).transpose()?;
        let env_file = env_file.or(hermes.as_ref().map(|hermes| hermes.env_file.clone()));
        let refused = draft.forwarding.refused().map(|name| {
            Notice::skipped(format!(
                "passthrough_env: {} is blocked; name it in forward_env to pass it on purpose",
                name.as_str()
            ))
        });
        let call = Call {
            private,
            recreate: self.recreate,
            pull: draft.pull.unwrap_or(Pull::Missing),
            cwd: draft.cwd.unwrap_or_else(|| WORKSPACE.into()),
            timeout: draft.timeout.unwrap_or(DEFAULT_TIMEOUT).limit(),
            env: draft.env,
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
            forwarded: Arc::new(move || forwarded(&draft.forwarding, env_file.as_ref())),
            here,
        };
        let helper = self.helper.clone().filter(|_| !private && draft.relay != Some(false));
        let shortcut = helper.map(|helper| {
            Arc::new(Relays { host: host.clone(), identity: identity.clone(), helper })
                as Arc<dyn Shortcut>
        });
        let (machine, engines) = self
            .substitute
            .clone()
            .unwrap_or_else(|| (Arc::new(host.clone()), Arc::new(Adapters { host: host.clone() })));
        let task = Task { identity, choices, call, host: machine, engines, shortcut };
        Ok(Resolved {
            manager: Manager {
                task,
                keep_stopped: draft.keep_stopped.unwrap_or(DEFAULT_KEEP_STOPPED),
            },
            host,
            reaper: draft.reaper != Some(false),
        })
    }

    /// The file, and whether it must exist. None is ever looked for in the current folder, which a sandbox may have written.
    fn settings_file(&self, here: Option<&Path>) -> Result<(Option<PathBuf>, bool)> {
        let named = match &self.file {
            Some(file) => Some(
                file.to_str()
                    .ok_or_else(|| {
                        Error::invalid("the settings file's path is not UTF-8", "rename it")
                    })?
                    .to_owned(),
            ),
            None if self.ambient => variable("SANDBOX_CONFIG")?,
            None => None,
        };
        let usual = || {
            etcetera::choose_base_strategy()
                .ok()
                .map(|folders| folders.config_dir().join("sandbox/config.toml"))
                .filter(|file| file.is_absolute())
        };
        match named {
            Some(file) => Ok((Some(host_path(&file, here)?), true)),
            None => Ok((self.ambient.then(usual).flatten(), false)),
        }
    }

    fn name(&self, what: &str, given: Option<&String>, fallback: &str) -> Result<Name> {
        let name =
            if given.is_none() && self.ambient { variable(fallback)? } else { given.cloned() };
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
    here: Option<&Path>,
) -> Result<(Draft, Choices)> {
    let (mut draft, mut choices) = (Draft::default(), Choices::default());
    for Entry { key, value, place, source } in entries {
        let input =
            Input { value, base: if *source == Source::File { file_folder } else { here }, here };
        let applied = Setting::find(key).and_then(|setting| {
            (setting.apply)(&mut draft, &input).map_err(|error| error.within(key))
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
    let given = draft.creation.shown();
    choices.from_file.retain(|key| given.contains_key(key.as_str()));
    Ok((draft, choices))
}

fn apply_hermes(hermes: &Hermes, draft: &mut Draft, here: Option<&Path>) -> Result<()> {
    let cwd = hermes.cwd.as_deref().filter(|cwd| !matches!(*cwd, "." | "./" | "auto" | "cwd"));
    let start = if let Some(CwdMount::At(folder)) = &mut draft.creation.mount_cwd {
        if let Some(cwd) = cwd.filter(|cwd| ![WORKSPACE, HOME].contains(cwd)) {
            *folder = host_path(cwd, here)?;
        }
        WORKSPACE
    } else {
        cwd.filter(|cwd| cwd.starts_with(['/', '~'])).unwrap_or(HOME)
    };
    draft.cwd.get_or_insert_with(|| start.into());
    let dirs = draft.creation.readonly_dirs.get_or_insert_default();
    let volumes = draft.creation.volumes.iter().flatten();
    let taken: Vec<_> = dirs
        .iter()
        .map(|dir| dir.target.clone())
        .chain(volumes.map(|volume| volume.target.clone()))
        .collect();
    dirs.extend(hermes.folders()?.into_iter().filter(|folder| !taken.contains(&folder.target)));
    Ok(())
}

fn default_state_dir() -> Result<PathBuf> {
    let folder = etcetera::choose_base_strategy()
        .ok()
        .map(|folders| folders.data_dir().join("sandbox"))
        .filter(|folder| folder.is_absolute());
    folder.ok_or_else(|| {
        Error::invalid("there is no home folder to keep state in", "set `state_dir`, or HOME")
    })
}

fn forwarded(forwarding: &Forwarding, file: Option<&EnvFile>) -> Result<Variables> {
    let names = forwarding.names();
    let mut caller = Variables::new();
    for name in &names {
        caller.extend(
            variable(name.as_str())?
                .map(|value| value.parse())
                .transpose()?
                .map(|value| ((*name).clone(), value)),
        );
    }
    let file = file.filter(|_| caller.len() < names.len()).map(EnvFile::read).transpose()?;
    Ok(forwarding.values(&caller, &file.unwrap_or_default()))
}
