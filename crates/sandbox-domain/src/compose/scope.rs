//! What every part of the reader uses: the host, the place of the file that is being read, and errors that name their key.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use super::trust::Granted;
use crate::mounts::worktrees::lexically;
use crate::settings::Value;
use crate::settings::expansion::Lookup;
use crate::state::identity::is_plain;
use crate::{Error, Notice, Result};

/// What the reader needs of the host.
pub trait Host {
    /// A file's text, with no byte order mark and with `\n` for each line end.
    fn read(&self, path: &Path) -> Result<String>;
    fn parse_yaml(&self, text: &str) -> Result<Value>;
    /// `path` with every link followed, and whether a file is there.
    fn resolve(&self, path: &Path) -> Result<(PathBuf, bool)>;
    /// A variable of the caller's.
    fn variable(&self, name: &str) -> Option<String>;
    fn is_there(&self, path: &Path) -> Result<bool>;
}

/// Where a service's keys are read.
pub struct Scope<'a> {
    pub granted: &'a Granted,
    pub host: &'a dyn Host,
    /// The project's directory.
    pub top: &'a Path,
    /// The directory of the file that has the service.
    pub directory: &'a Path,
    pub lookup: Lookup<'a>,
    pub notices: &'a RefCell<Vec<Notice>>,
}

impl Scope<'_> {
    /// The path that `text` names, with no link in it, and whether a file is there.
    pub fn resolve(&self, text: &str) -> Result<(PathBuf, bool)> {
        let in_home = text.strip_prefix('~').zip(self.granted.home.as_ref());
        let (base, path) = in_home
            .map_or((self.directory, text), |(rest, home)| (home, rest.trim_start_matches('/')));
        self.host.resolve(&lexically(base, path.as_ref()))
    }
}

pub fn refuse() -> Error {
    Error::unsupported(
        "this cannot be honoured",
        "check its spelling; if that is right, take it out, or run the file with Docker Compose",
    )
}

/// Calls `read` with each key of a table that has a value, but for extensions. An error gets the key's name.
pub fn each_key(table: &Value, mut read: impl FnMut(&str, &Value) -> Result<()>) -> Result<()> {
    let entries = if *table == Value::Null { Vec::new() } else { table.table()? };
    let mut given =
        entries.iter().filter(|(key, value)| !key.starts_with("x-") && *value != Value::Null);
    given.try_for_each(|(key, value)| read(key, value).map_err(|error| error.within(key)))
}

pub fn one_or_many(value: &Value) -> Result<Vec<String>> {
    let entries =
        if let Value::List(entries) = value { entries } else { std::slice::from_ref(value) };
    entries.iter().map(scalar).collect()
}

pub fn scalar(value: &Value) -> Result<String> {
    match value {
        Value::Bool(value) => Ok(value.to_string()),
        // Compose writes a whole number with no fraction.
        Value::Number(text) => Ok(text.strip_suffix(".0").unwrap_or(text).into()),
        _ => value.text().map(String::from),
    }
}

/// Checks a name that goes into /etc/hosts, or into an engine's names.
pub fn plain_name(name: &str) -> Result<&str> {
    if name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(is_plain)
        && name.len() <= 128
    {
        return Ok(name);
    }
    Err(Error::invalid(
        format!("{name:?} is not a name"),
        "use at most 128 letters, digits and _.-",
    ))
}
