//! Lays the sources of settings over each other.

use std::path::Path;

use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::{Choices, Draft, Input, Runtime, SETTINGS, Setting, Value};
use sandbox_domain::{Error, Result};

use super::paths::PathResolver;

/// Where a setting's value came from, the weakest first. `Implied` is a default of Hermes's or a front end's.
#[derive(Clone, Copy, PartialEq)]
pub enum SettingSource {
    Implied,
    File,
    Variable,
    Caller,
}

/// One value for one key, not yet checked.
pub struct SettingEntry {
    pub key: String,
    pub value: Value,
    /// Where it was written, for an error to name.
    pub place: String,
    pub source: SettingSource,
}

impl SettingEntry {
    pub fn new(key: &str, value: Value, place: impl Into<String>, source: SettingSource) -> Self {
        Self { key: key.into(), value, place: place.into(), source }
    }
}

/// The value of one of the caller's variables. An empty one counts as unset.
pub fn variable(caller: &Caller, name: &str) -> Result<Option<String>> {
    let Some(value) = caller.variable(name) else { return Ok(None) };
    let unreadable =
        || Error::invalid(format!("the value of {name} is not UTF-8"), "correct it, or unset it");
    Ok(Some(value.to_str().ok_or_else(unreadable)?.into()))
}

/// Applies the entries in order, so that a later one beats an earlier.
pub fn layer(
    entries: &[SettingEntry],
    file_dir: Option<&Path>,
    resolver: &PathResolver<'_>,
) -> Result<(Draft, Choices)> {
    let (mut draft, mut choices) = (Draft::default(), Choices::default());
    for SettingEntry { key, value, place, source } in entries {
        let here = resolver.caller.here.as_deref();
        let base = if *source == SettingSource::File { file_dir } else { here };
        let input = Input {
            value,
            resolve: &|path| resolver.absolute(path, base),
            here: &|| resolver.absolute(".", here),
        };
        let applied = find(key).and_then(|setting| {
            (setting.read)(&mut draft, &input).map_err(|error| error.within(key))
        });
        applied.map_err(|error| if place.is_empty() { error } else { error.within(place) })?;
        choices.from_file.remove(key);
        choices.implied.remove(key);
        match source {
            SettingSource::File => choices.from_file.insert(key.clone()),
            SettingSource::Implied => choices.implied.insert(key.clone()),
            SettingSource::Variable | SettingSource::Caller => continue,
        };
    }
    // What is stored with a sandbox says nothing of the settings that belong to a call.
    draft.given.runtime.take_if(|runtime| *runtime == Runtime::Auto);
    choices.from_file.retain(|key| draft.given.has(key));
    Ok((draft, choices))
}

/// Finds the setting with this key. The error names the nearest.
fn find(key: &str) -> Result<&'static Setting> {
    Setting::named(key).ok_or_else(|| {
        let typed = key.chars().take(64).collect::<String>().to_ascii_lowercase();
        let likeness = |setting: &Setting| {
            if setting.row.hermes == key { 1.0 } else { strsim::jaro_winkler(setting.key, &typed) }
        };
        let nearest = SETTINGS.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let nearest = nearest.map_or("", |setting| setting.key);
        let message = format!("there is no setting {key:?}; the nearest is `{nearest}`");
        Error::invalid(message, "correct its spelling; the reference lists the settings")
    })
}
