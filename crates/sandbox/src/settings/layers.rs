//! Lays the sources of settings over each other.

use std::path::Path;

use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::{Choices, Draft, Input, Runtime, Setting, Value, misplaced};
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
        let setting = Setting::named(key).ok_or_else(|| misplaced::unknown_key(key));
        let applied = setting.and_then(|setting| {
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
