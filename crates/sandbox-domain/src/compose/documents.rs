//! A Compose file as a tree of values: filling in its variables, and laying one file over another.

use std::collections::BTreeMap;
use std::path::Path;

use crate::settings::expansion::{Lookup, Syntax, expand};
use crate::settings::{Value, env_file};
use crate::{Error, Result};

/// The keys whose list stands for a table.
const TABLES: [&str; 4] = ["args", "depends_on", "environment", "networks"];
/// The keys whose list is one value, which a later file replaces whole.
const WHOLE: [&str; 3] = ["command", "entrypoint", "test"];

/// Fills variables into the parsed values, so that their text cannot become YAML. An extension, `x-…`, is left alone.
pub fn fill(value: &mut Value, lookup: Lookup<'_>) -> Result<()> {
    match value {
        Value::Text(text) => *text = expand(text, Syntax::Compose, lookup)?,
        Value::List(entries) => entries.iter_mut().try_for_each(|entry| fill(entry, lookup))?,
        Value::Table(entries) => {
            for (key, entry) in entries.iter_mut().filter(|(key, _)| !key.starts_with("x-")) {
                let written = (key == "image").then(|| entry.text().map(String::from));
                fill(entry, lookup).map_err(|error| error.within(&key))?;
                if let (Some(Ok(written)), Ok("")) = (written, entry.text()) {
                    let message = format!("image: {written:?} comes to nothing");
                    return Err(Error::invalid(message, "set its variables"));
                }
            }
        }
        _ => {}
    }
    Ok(())
}

/// The entries of a table, or of a list of `NAME` and `NAME=VALUE` that stands for one.
pub fn entries(value: &Value) -> Result<Vec<(String, Value)>> {
    let entry = |entry: &Value| {
        let text = entry.text()?;
        Ok(text.split_once('=').map_or((text.into(), Value::Null), |(name, value)| {
            (name.into(), Value::Text(value.into()))
        }))
    };
    match value {
        Value::List(list) => list.iter().map(entry).collect(),
        Value::Null => Ok(Vec::new()),
        table => table.table(),
    }
}

/// Lays `later` over `earlier`, which is the value of `key`.
pub fn merge(key: &str, earlier: &mut Value, mut later: Value) -> Result<()> {
    for value in [&mut *earlier, &mut later] {
        match value {
            Value::List(_) if TABLES.contains(&key) => *value = Value::Table(entries(value)?),
            Value::Text(_) if key == "build" => {
                *value = Value::Table(vec![("context".into(), value.clone())])
            }
            _ => {}
        }
    }
    match (earlier, later) {
        (Value::Table(_), Value::Null) => {}
        (Value::List(earlier), Value::List(later)) if !WHOLE.contains(&key) => {
            earlier.extend(later)
        }
        (Value::Table(earlier), Value::Table(later)) => {
            for (key, value) in later {
                match earlier.iter_mut().find(|(own, _)| *own == key) {
                    Some((_, own)) => {
                        merge(&key, own, value).map_err(|error| error.within(&key))?
                    }
                    None => earlier.push((key, value)),
                }
            }
        }
        (earlier, later) => *earlier = later,
    }
    Ok(())
}

/// The variables of an env file. Those that a value names are filled in, unless it is in single quotes.
pub fn env_file(text: &str, path: &Path, lookup: Lookup<'_>) -> Result<BTreeMap<String, String>> {
    let mut parsed = Vec::from_iter(env_file::parse(text, path, false)?.variables);
    parsed.sort_by_key(|(name, _)| text.find(&format!("{}=", name.as_str())));
    let mut variables = BTreeMap::new();
    for (name, value) in parsed {
        let earlier = |name: &str| Ok(lookup(name)?.or_else(|| variables.get(name).cloned()));
        let mut value = value.expose().to_owned();
        if !text.contains(&format!("{}='", name.as_str())) {
            value = expand(&value, Syntax::Compose, &earlier)
                .map_err(|error| error.within(name.as_str()).within(path.display()))?;
        }
        variables.insert(name.as_str().to_owned(), value);
    }
    Ok(variables)
}
