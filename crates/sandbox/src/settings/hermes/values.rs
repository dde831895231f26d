//! Translates Hermes's spelling of a value to ours.

use std::path::{Component, Path};

use sandbox_domain::settings::environment::EnvName;
use sandbox_domain::settings::{Setting, Shape, Value, hermes};
use sandbox_domain::{Error, Notice, NoticeKind, Result};

use super::{DIR_IN_SANDBOX, Hermes};
use crate::host::trace_path;

impl Hermes {
    /// Translates one setting's value, with a notice for what Hermes would skip. `None` if it comes to no entry.
    pub(super) fn translate(
        &mut self,
        setting: &Setting,
        value: Value,
        place: &str,
    ) -> Result<Option<Value>> {
        // Hermes itself turns lists into JSON text and back.
        let value = match value {
            Value::Text(text) if text.starts_with(['[', '{']) => Value::Loose(text),
            value => value,
        };
        let mut skip = |what: String| {
            let message = format!("{place}: skipped {what}");
            self.notices.push(Notice::new(NoticeKind::SettingIgnored, message))
        };
        Ok(Some(match setting.key {
            key if key == "network" || setting.row.shape == Shape::Switch => {
                let is_true = value == Value::Bool(true) || value.text().is_ok_and(hermes::is_true);
                if !is_true && value.bool() != Ok(false) {
                    skip("a value that is not true, yes or 1, which Hermes takes for false".into());
                }
                Value::Bool(is_true)
            }
            _ if value == Value::Null || value.text() == Ok("") => return Ok(None),
            "volumes" if let Some(name) = unexpanded(&value) => {
                let hint = "set it, in the environment or in the .env beside the file";
                return Err(Error::invalid(format!("the variable {name} is not set"), hint));
            }
            "cwd" => {
                self.cwd = Some(value.word()?.into());
                return Ok(None);
            }
            "memory" | "disk" if value.word()?.parse::<f64>().is_ok() => {
                Value::Text(format!("{}m", value.word()?))
            }
            "env" => {
                let entries = value.table()?.into_iter().map(env_entry);
                Value::Table(entries.filter_map(|entry| entry.map_err(&mut skip).ok()).collect())
            }
            "forward_env" | "passthrough_env" | "volumes" | "extra_args" | "credential_files" => {
                let mut entries = Vec::new();
                for entry in value.list()? {
                    match list_entry(setting.key, entry, &self.dir) {
                        Ok(entry) => entries.push(entry),
                        Err(why) => skip(format!("an entry: {why}")),
                    }
                }
                Value::List(entries)
            }
            _ => value,
        }))
    }
}

/// A variable of `docker_env` as Hermes would pass it, or what it would skip.
fn env_entry((name, value): (String, Value)) -> Result<(String, Value), String> {
    name.parse::<EnvName>().map_err(|error| format!("an entry: {error}"))?;
    match value {
        Value::Bool(value) => Ok((name, Value::Text(if value { "True" } else { "False" }.into()))),
        value if value.text().is_ok() => Ok((name, value)),
        _ => Err(format!("{name}, whose value is not text or a number")),
    }
}

/// A list's entry in our spelling, or why Hermes would skip it.
fn list_entry(key: &str, entry: Value, dir: &Path) -> Result<Value, String> {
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
            let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            let is_relative = !text.is_empty() && Path::new(text).components().all(is_plain);
            let source = dir.join(text);
            let is_inside =
                || Ok::<_, Error>(trace_path(&source)?.real.starts_with(trace_path(dir)?.real));
            if !is_relative || is_inside() != Ok(true) {
                return Err(format!("{text:?} is not a path inside {}", dir.display()));
            }
            Ok(Value::Text(format!("{}:{DIR_IN_SANDBOX}/{text}", source.display())))
        }
        _ => Ok(entry),
    }
}

/// The name of a variable that an entry still refers to.
fn unexpanded(list: &Value) -> Option<String> {
    let entries = list.list().ok()?;
    entries.iter().find_map(|entry| hermes::first_reference(entry.text().ok()?)).map(String::from)
}
