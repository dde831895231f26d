//! Reads our own settings file, which is TOML.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use sandbox_domain::agent::entry::Agents;
use sandbox_domain::mounts::host_paths::PathKind;
use sandbox_domain::network::policy::Policy;
use sandbox_domain::settings::caller::Caller;
use sandbox_domain::settings::{Value, misplaced};
use sandbox_domain::{Error, Result};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::layers::{SettingEntry, SettingSource, layer};
use super::paths::{PathResolver, check_traces};
use super::text_file::{self, line_at};
use crate::host::{LocalHost, trace_path};

pub(super) fn read(path: &Path, resolver: &PathResolver<'_>) -> Result<Vec<SettingEntry>> {
    parse(path, &text_file::read(path, resolver)?)
}

fn parse(path: &Path, text: &str) -> Result<Vec<SettingEntry>> {
    let place = |offset| format!("{}, line {}", path.display(), line_at(text.as_bytes(), offset));
    let table = DeTable::parse(text).map_err(|error| {
        // The line is not quoted, since it may hold a secret. Its key is.
        let offset = error.span().map_or(0, |span| span.start);
        let line = text.lines().nth(line_at(text.as_bytes(), offset) - 1).unwrap_or_default();
        let key =
            line.split_once('=').map(|(key, _)| format!(": {}", key.trim())).unwrap_or_default();
        Error::invalid(
            format!("{}{key}: {}", place(offset), error.message()),
            "the file is TOML: key = value, with text in quotes",
        )
    })?;
    let mut keys: Vec<_> = table.get_ref().iter().collect();
    keys.sort_by_key(|(key, _)| key.span().start);
    // No valid file has more, and finding each key's line would be slow.
    keys.truncate(100);
    for (table, value) in &keys {
        for key in bare_keys_below_a_header(value, text) {
            if let Some(error) = misplaced::below_a_header(key.get_ref(), table.get_ref()) {
                return Err(error.within(place(key.span().start)));
            }
        }
    }
    let entry = |(key, value): (&Spanned<DeString<'_>>, _)| {
        let place = place(key.span().start);
        SettingEntry::new(key.get_ref(), convert(value, text), place, SettingSource::File)
    };
    Ok(keys.into_iter().map(entry).collect())
}

/// The agents that are built in, and over them the table `agents` of the user's file.
pub fn agents(own: Option<&SettingEntry>) -> Result<Agents> {
    const BUILT_IN: &str = include_str!("../agent/built_in.toml");
    let table =
        DeTable::parse(BUILT_IN).map_err(|error| Error::invalid(error.message(), "report this"))?;
    let mut agents = Agents::default();
    table.get_ref().values().try_for_each(|value| agents.read(&convert(value, BUILT_IN)))?;
    if let Some(SettingEntry { value, place, .. }) = own {
        let file = place.rsplit_once(", line").map_or(place.as_str(), |(file, _)| file);
        agents.read(value).map_err(|error| error.within(file))?;
    }
    Ok(agents)
}

/// The keys without quotes in a table that is written as `[name]`, and so runs on to the next header.
fn bare_keys_below_a_header<'a, 'i>(
    value: &'a Spanned<DeValue<'i>>,
    text: &str,
) -> Vec<&'a Spanned<DeString<'i>>> {
    let starts_with =
        |at: usize, marks: &[char]| text.get(at..).is_some_and(|rest| rest.starts_with(marks));
    match value.get_ref() {
        DeValue::Table(entries) if starts_with(value.span().start, &['[']) => {
            entries.keys().filter(|key| !starts_with(key.span().start, &['"', '\''])).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether `path` names a regular file that a later call will find there too, and so no pipe or descriptor.
pub fn can_be_read_again(path: &Path) -> bool {
    !["/dev/fd", "/dev/stdin", "/proc"].iter().any(|dir| path.starts_with(dir)) && path.is_file()
}

/// Reads the rules in settings files, as each command does to find deleted lines.
pub struct RulesReader {
    caller: Arc<Caller>,
    host: LocalHost,
    /// The text that was last read, and its rules. Thousands take milliseconds to parse.
    last: Mutex<Option<(String, Policy)>>,
}

impl RulesReader {
    pub fn new(caller: Arc<Caller>, host: LocalHost) -> Self {
        Self { caller, host, last: Mutex::default() }
    }

    /// The rules for the network that the file has now. `None` if it is gone.
    pub fn read(&self, path: &Path) -> Result<Option<Policy>> {
        let trace = trace_path(path)?;
        if trace.kind() != Some(PathKind::File) {
            return Ok(None);
        }
        check_traces([trace], &self.host)?;
        let resolver = PathResolver::new(&self.caller);
        let text = text_file::read(path, &resolver)?;
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, rules)) = last.as_ref().filter(|(known, _)| *known == text) {
            return Ok(Some(rules.clone()));
        }
        let mut entries = parse(path, &text)?;
        let keys = Policy::default().entries().map(|(key, _)| key);
        entries.retain(|entry| keys.contains(&entry.key.as_str()));
        let (draft, _) = layer(&entries, None, &resolver)?;
        let rules = draft.finish().1.asked().over(&Policy::default());
        *last = Some((text, rules.clone()));
        Ok(Some(rules))
    }
}

fn convert(value: &Spanned<DeValue<'_>>, text: &str) -> Value {
    let written = || text.get(value.span()).unwrap_or_default();
    match value.get_ref() {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => Value::Number(
            i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| written().into(), |number| number.to_string()),
        ),
        // As written, so that a version such as 3.10 keeps its zero.
        DeValue::Float(_) => Value::Number(written().trim_start_matches('+').replace('_', "")),
        DeValue::Datetime(_) => Value::Text(written().into()),
        DeValue::Boolean(value) => Value::Bool(*value),
        DeValue::Array(entries) => {
            Value::List(entries.iter().map(|entry| convert(entry, text)).collect())
        }
        DeValue::Table(entries) => {
            let entries = entries
                .iter()
                .map(|(key, value)| (key.get_ref().to_string(), convert(value, text)));
            Value::Table(entries.collect())
        }
    }
}
