//! Hermes Agent's `config.yaml`, read with its defaults and its forgiveness.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use sandbox_domain::environment::{EnvName, Variables};
use sandbox_domain::settings::{SETTINGS, Setting, Value};
use sandbox_domain::volumes::ReadOnly;
use sandbox_domain::{Error, Notice, Result};
use serde_json::Value as Json;

use super::env_file::EnvFile;
use super::layers::{Entry, Source};
use super::paths::Follower;
use super::text_file;
use crate::host::walk;

/// Where Hermes shows its own folder inside a sandbox.
const INSIDE: &str = "/root/.hermes";
const DEFAULTS: [(&str, &str); 5] = [
    ("image", "nikolaik/python-nodejs:python3.11-nodejs20"),
    ("cpus", "1"),
    ("memory", "5120m"),
    ("disk", "51200m"),
    ("pids", "256"),
];

pub struct Hermes {
    pub entries: Vec<Entry>,
    /// What it means depends on whether the current folder is mounted.
    pub cwd: Option<String>,
    pub env_file: EnvFile,
    pub notices: Vec<Notice>,
    folder: PathBuf,
}

impl Hermes {
    pub fn read(path: &Path, follower: &Follower<'_>) -> Result<Self> {
        let folder = path.parent().unwrap_or(path).to_owned();
        let implied = |(key, value): (&str, &str)| Entry {
            key: key.into(),
            value: Value::Loose(value.into()),
            place: "Hermes's default".into(),
            source: Source::Implied,
        };
        let env_file = EnvFile { path: folder.join(".env"), lenient: true };
        let (dotenv, terminal) =
            (env_file.read(follower)?, terminal_block(path, &text_file::read(path, follower)?)?);
        let mut hermes = Self {
            entries: DEFAULTS.map(implied).into(),
            cwd: None,
            env_file,
            notices: Vec::new(),
            folder,
        };
        for setting in SETTINGS {
            let variable = match (setting.key, setting.row.hermes) {
                ("engine_binary", _) => "HERMES_DOCKER_BINARY".into(),
                (_, "") => continue,
                (_, key) => format!("TERMINAL_{}", key.to_ascii_uppercase()),
            };
            let in_file =
                terminal.get(setting.row.hermes).filter(|value| !value.is_null() && *value != "");
            let in_file = in_file.map(|value| {
                (
                    value.clone().into(),
                    format!("{}, terminal.{}", path.display(), setting.row.hermes),
                    Source::File,
                )
            });
            let in_environment = follower.caller.text(&variable).map(String::from);
            let found = in_environment
                .map(|value| (Value::Loose(value), variable.clone(), Source::Variable))
                .or(in_file)
                .or_else(|| from_dotenv(&dotenv, &variable));
            if let Some((value, place, source)) = found {
                let value = hermes
                    .translate(setting, value, &place)
                    .map_err(|error| error.within(&place))?;
                hermes.entries.extend(value.map(|value| Entry {
                    key: setting.key.into(),
                    value,
                    place,
                    source,
                }));
            }
        }
        Ok(hermes)
    }

    /// The skills and caches beside the file.
    pub fn folders(&self) -> Result<BTreeSet<ReadOnly>> {
        let folder = |name| {
            Ok(ReadOnly {
                source: self.folder.join(name),
                target: format!("{INSIDE}/{name}").parse()?,
                implied: true,
            })
        };
        ["skills", "cache"].into_iter().map(folder).collect()
    }

    /// Names the folder in which Hermes itself keeps this task's files, if there is one.
    pub fn own_folder_notice(&self, state_dir: &Path, task: &str) -> Option<Notice> {
        let found = [state_dir, &self.folder.join("sandboxes")]
            .map(|root| root.join("docker").join(task.trim_start_matches('/')))
            .into_iter()
            .find(|folder| folder.is_dir())?;
        Some(Notice::skipped(format!(
            "Hermes's own files for this task, in {}, are not adopted or touched; `sandbox put` copies them in",
            found.display()
        )))
    }

    /// From Hermes's spelling of a value to ours.
    fn translate(&mut self, setting: &Setting, value: Value, place: &str) -> Result<Option<Value>> {
        // Hermes itself turns lists into JSON text and back.
        let value = if let Value::Text(text) = &value
            && text.starts_with(['[', '{'])
        {
            Value::Loose(text.clone())
        } else {
            value
        };
        let mut skip =
            |what: String| self.notices.push(Notice::skipped(format!("{place}: skipped {what}")));
        Ok(Some(match setting.key {
            "cwd" => {
                self.cwd = Some(value.word()?.into());
                return Ok(None);
            }
            "memory" | "disk" if value.word()?.parse::<f64>().is_ok() => {
                Value::Text(format!("{}m", value.word()?))
            }
            "env" => {
                let variable =
                    |(name, value): (String, Value)| match (name.parse::<EnvName>(), value) {
                        (Ok(_), Value::Bool(value)) => {
                            Ok((name, Value::Text(if value { "True" } else { "False" }.into())))
                        }
                        (Ok(_), value) if value.text().is_ok() => Ok((name, value)),
                        (Ok(_), _) => Err(format!("{name}, whose value is not text or a number")),
                        (Err(error), _) => Err(format!("an entry: {error}")),
                    };
                Value::Table(
                    value
                        .table()?
                        .into_iter()
                        .filter_map(|entry| variable(entry).map_err(&mut skip).ok())
                        .collect(),
                )
            }
            "forward_env" | "passthrough_env" | "volumes" | "extra_args" | "credential_files" => {
                let entries = value
                    .list()?
                    .into_iter()
                    .map(|entry| list_entry(setting.key, entry, &self.folder));
                Value::List(
                    entries
                        .filter_map(|entry| {
                            entry.map_err(|why| skip(format!("an entry: {why}"))).ok()
                        })
                        .collect(),
                )
            }
            _ => value,
        }))
    }
}

fn from_dotenv(dotenv: &Variables, variable: &str) -> Option<(Value, String, Source)> {
    let value = dotenv.get(&variable.parse().ok()?)?.expose();
    (!value.is_empty())
        .then(|| (Value::Loose(value.into()), format!("{variable} in .env"), Source::File))
}

/// An entry in our spelling, or why Hermes would pass over it.
fn list_entry(key: &str, entry: Value, folder: &Path) -> Result<Value, String> {
    let text = match &entry {
        Value::Text(text) | Value::Loose(text) => text.trim(),
        Value::Number(_) if key == "extra_args" => return Ok(entry),
        _ => return Err("it is not text".into()),
    };
    match key {
        "volumes" if !text.contains(':') => Err(format!("{text:?} is not SOURCE:PATH")),
        "forward_env" | "passthrough_env" if matches!(entry, Value::Text(_)) => {
            text.parse::<EnvName>().map(|_| entry.clone()).map_err(|error| error.to_string())
        }
        "credential_files" => {
            let relative = Path::new(text)
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            let source = folder.join(text);
            match relative
                && !text.is_empty()
                && walk(&source).and_then(|source| Ok(source.real.starts_with(walk(folder)?.real)))
                    == Ok(true)
            {
                true => Ok(Value::Text(format!("{}:{INSIDE}/{text}", source.display()))),
                false => Err(format!("{text:?} is not a path inside {}", folder.display())),
            }
        }
        _ => Ok(entry),
    }
}

fn terminal_block(path: &Path, text: &str) -> Result<serde_json::Map<String, Json>> {
    #[derive(serde::Deserialize)]
    struct File {
        terminal: Option<Json>,
    }
    let mut options = serde_saphyr::Options::default();
    // A snippet could show an API key from a nearby line.
    options.with_snippet = false;
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    options.alias_limits.max_total_replayed_events = text_file::LIMIT / 8;
    if let Some(budget) = &mut options.budget {
        budget.max_total_scalar_bytes = text_file::LIMIT;
    }
    let file: Option<File> =
        serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            match error.to_string() {
                text if ["budget", "limit"]
                    .iter()
                    .any(|word| text.to_lowercase().contains(word)) =>
                {
                    text_file::too_large(path).within("with its aliases expanded")
                }
                text => Error::invalid(
                    format!("{}: {text}", path.display()),
                    "the file is YAML, with Hermes Agent's settings under `terminal:`",
                ),
            }
        })?;
    match file.and_then(|file| file.terminal) {
        None | Some(Json::Null) => Ok(serde_json::Map::new()),
        Some(Json::Object(mut terminal)) => {
            if let Some(Json::Object(env)) = terminal.get_mut("docker_env") {
                keep_spelling(env, text);
            }
            Ok(terminal)
        }
        Some(_) => Err(Error::invalid(
            format!("{}: `terminal` is not a block of settings", path.display()),
            "indent the settings under `terminal:`",
        )),
    }
}

/// Our YAML reader takes more for numbers and booleans than Hermes's does, and a variable such as
/// `022`, `1234e56` or `n` must arrive as it was written.
fn keep_spelling(env: &mut serde_json::Map<String, Json>, text: &str) {
    #[derive(serde::Deserialize)]
    struct File {
        terminal: Terminal,
    }
    #[derive(serde::Deserialize)]
    struct Terminal {
        docker_env: BTreeMap<String, serde_saphyr::Spanned<serde::de::IgnoredAny>>,
    }
    let Ok(file) = serde_saphyr::from_str::<File>(text) else { return };
    for (name, place) in file.terminal.docker_env {
        let span = place.defined.span();
        let written = span
            .byte_offset()
            .zip(span.byte_len())
            .and_then(|(start, length)| text.get(start as usize..(start + length) as usize));
        match (env.get_mut(&name), written) {
            (Some(value @ Json::Number(_)), Some(written)) => *value = written.into(),
            (Some(value @ Json::Bool(_)), Some(written)) if written.len() == 1 => {
                *value = written.into()
            }
            _ => {}
        }
    }
}
