//! Reads the files that `compose` and `dockerfile` name, and puts what they say among the settings.

use std::path::{Path, PathBuf};

use sandbox_domain::compose::project::{self, Host};
use sandbox_domain::compose::trust::Granted;
use sandbox_domain::compose::{Compose, ComposeSource, settle};
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::mounts::layout::mounted_sources;
use sandbox_domain::settings::{Choices, Draft, Given, Value};
use sandbox_domain::{Error, Notice, Result};

use super::hermes::yaml;
use super::layers::{SettingEntry, SettingSource};
use super::paths::PathResolver;
use super::text_file;
use crate::host::trace_path;

struct LocalFiles<'a>(&'a PathResolver<'a>);

impl Host for LocalFiles<'_> {
    fn read(&self, path: &Path) -> Result<String> {
        text_file::read(path, self.0)
    }

    fn parse_yaml(&self, text: &str) -> Result<Value> {
        let mut options = yaml::options();
        // As for Compose, `no` and `on` are text, `022` is octal, and a key that is there twice is a mistake.
        options.legacy_octal_numbers = true;
        options.strict_booleans = true;
        options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::Error;
        let parsed = serde_saphyr::from_str_with_options::<Option<Value>>(text, options);
        let invalid = |error: serde_saphyr::Error| {
            let reason = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            Error::invalid(format!("it is not YAML: {reason}"), "correct that line")
        };
        Ok(parsed.map_err(invalid)?.unwrap_or(Value::Null))
    }

    fn resolve(&self, path: &Path) -> Result<(PathBuf, bool)> {
        let real = self.0.real(path)?;
        Ok((real.clone(), trace_path(&real)?.kind() == Some(PathKind::File)))
    }

    fn is_there(&self, path: &Path) -> Result<bool> {
        Ok(trace_path(path)?.kind().is_some())
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.0.caller.variables.get(std::ffi::OsStr::new(name))?.to_str().map(String::from)
    }
}

/// Reads the draft's Compose file, if it has one, and gives it the image of that or of its Dockerfile.
/// With a Compose file, `users` are all that the user's own settings say, even what a sample does not get.
pub fn complete(
    draft: &mut Draft,
    choices: &mut Choices,
    entries: &[SettingEntry],
    users: Draft,
    is_private: bool,
    resolver: &PathResolver<'_>,
) -> Result<Vec<Notice>> {
    let source_of =
        |key: &str| entries.iter().rfind(|entry| entry.key == key).map(|entry| entry.source);
    settle::choose_root(&mut draft.given, |key| source_of(key).map(|source| source as u8))?;
    let mut notices = Vec::new();
    if let Some(source) = draft.given.compose.take().and_then(|compose| compose.source) {
        let (mut compose, more) = read(&source, users, draft, resolver)?;
        // A private task ends with its one handle, so that must be the main one's.
        if let Some(name) = draft.service.as_ref().filter(|_| is_private) {
            let chosen = compose.find(name)?;
            compose.services[..=chosen].rotate_right(1);
        }
        settle::as_main_service(&mut draft.given, choices, compose, |key| {
            source_of(key) == Some(SettingSource::Caller)
        });
        notices = more;
    }
    settle::imply_defaults(&mut draft.given, choices);
    Ok(notices)
}

fn read(
    source: &ComposeSource,
    users: Draft,
    draft: &Draft,
    resolver: &PathResolver<'_>,
) -> Result<(Compose, Vec<Notice>)> {
    let real = |path: &Path| trace_path(path).map(|trace| trace.real);
    let mounts = mounted_sources(&users.given.clone().filled());
    let granted = Granted {
        mounts: mounts
            .iter()
            .map(|(path, is_writable)| Ok((real(path)?, *is_writable)))
            .collect::<Result<_>>()?,
        env_file: draft.env_file.as_deref().map(real).transpose()?,
        forwarded: users.forward_env.unwrap_or_default(),
        // A flag counts only if the sandbox gets it.
        settings: Given { extra_args: draft.given.extra_args.clone(), ..users.given },
        home: resolver.caller.home.as_deref().map(real).transpose()?,
    };
    project::read(source, &granted, &LocalFiles(resolver))
}
