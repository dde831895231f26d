//! From Hermes's spelling of a value to ours.

use std::path::{Component, Path};

use sandbox_domain::settings::environment::EnvName;
use sandbox_domain::settings::{Setting, Shape, Value, hermes};
use sandbox_domain::{Error, Notice, NoticeKind, Result};

use super::{DIR_IN_SANDBOX, Hermes};
use crate::host::trace_path;

impl Hermes {
    /// `None` if it comes to no entry.
    pub(super) fn translate(
        &mut self,
        setting: &Setting,
        value: Value,
        place: &str,
    ) -> Result<Option<Value>> {
        // Hermes itself turns lists into JSON text and back.
        let value = if let Value::Text(text) = &value
            && text.starts_with(['[', '{'])
        {
            Value::Loose(text.clone())
        } else {
            value
        };
        let mut skip = |what: String| {
            self.notices
                .push(Notice::new(NoticeKind::SettingIgnored, format!("{place}: skipped {what}")))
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
                    .map(|entry| list_entry(setting.key, entry, &self.dir));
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

/// An entry in our spelling, or why Hermes would pass over it.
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
            let relative = Path::new(text)
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            let source = dir.join(text);
            match relative
                && !text.is_empty()
                && trace_path(&source)
                    .and_then(|source| Ok(source.real.starts_with(trace_path(dir)?.real)))
                    == Ok(true)
            {
                true => Ok(Value::Text(format!("{}:{DIR_IN_SANDBOX}/{text}", source.display()))),
                false => Err(format!("{text:?} is not a path inside {}", dir.display())),
            }
        }
        _ => Ok(entry),
    }
}

/// The name of a variable that an entry still refers to.
fn unexpanded(list: &Value) -> Option<String> {
    let entries = list.list().ok()?;
    entries.iter().find_map(|entry| hermes::first_reference(entry.text().ok()?)).map(String::from)
}
