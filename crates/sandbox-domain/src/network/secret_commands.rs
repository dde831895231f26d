//! A command of the host's that gives a secret's value, and when it is run again.
//!
//! The task stores the command, never the value. On a cluster, a worker runs it only if its own call gives it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use super::placeholders::{check_value, looks_like_a_token};
use crate::settings::caller::Caller;
use crate::settings::environment::EnvName;
use crate::{Error, Result};

const MAX_COMMAND: usize = 16 << 10;
/// How long a command's value is used, in milliseconds.
const VALUE_LIFETIME: u64 = 5 * 60 * 1000;
/// How long a command that has failed is left alone.
const RETRY_DELAY: u64 = 5000;
/// The least time between two runs, since a sandbox can cause a 401 at will.
const MIN_INTERVAL: u64 = 1000;

/// One entry of `secret_commands`: `NAME=COMMAND`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretCommand {
    pub name: EnvName,
    /// A script for `sh`.
    pub script: String,
}

impl SecretCommand {
    pub fn new(name: &str, script: &str) -> Result<Self> {
        let name: EnvName =
            name.parse().ok().filter(|_| !looks_like_a_token(name)).ok_or_else(misspelt)?;
        let command = Self { name, script: script.trim().into() };
        match command.script.len() {
            0 => Err(command.failed("is empty")),
            1..=MAX_COMMAND => Ok(command),
            _ => Err(command.failed("is over 16 KiB long")),
        }
    }

    /// The value in what the command printed.
    pub fn value_in(&self, stdout: Vec<u8>) -> Result<String> {
        let text = String::from_utf8(stdout).map_err(|_| self.failed("printed no text"))?;
        if text.trim().is_empty() {
            return Err(self.failed("printed nothing"));
        }
        check_value(self.name.as_str(), text.trim())
            .map_err(|error| self.failed(format_args!("printed no token: {error}")))?;
        Ok(text.trim().into())
    }

    pub fn failed(&self, how: impl fmt::Display) -> Error {
        let message = format!("the command of the secret {} {how}", self.name.as_str());
        Error::invalid(message, "it runs in / with no terminal, and must print the value alone")
    }
}

/// The text is not quoted, since a value may have been put in its place.
fn misspelt() -> Error {
    let hint = "write NAME=COMMAND, as in 'GH_TOKEN=gh auth token'";
    Error::invalid("an entry is not a variable's name, an = and a command", hint)
}

impl FromStr for SecretCommand {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, script) = text.split_once('=').ok_or_else(misspelt)?;
        Self::new(name, script)
    }
}

impl fmt::Display for SecretCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name.as_str(), self.script)
    }
}

/// The last run of a command.
#[derive(Debug, Clone, Copy)]
pub struct LastRun {
    /// When it ended, in milliseconds since 1970. A steady clock would stand still while a laptop sleeps.
    pub at: u64,
    pub has_failed: bool,
}

/// The milliseconds to wait before the command is run again, or `None` if it need not be.
/// `is_rejected` says that a server has answered its value with 401.
pub fn next_run(last: Option<LastRun>, is_rejected: bool, now: u64) -> Option<u64> {
    let Some(LastRun { at, has_failed }) = last else { return Some(0) };
    let age = now.abs_diff(at);
    let is_due = if has_failed { age >= RETRY_DELAY } else { is_rejected || age >= VALUE_LIFETIME };
    is_due.then(|| MIN_INTERVAL.saturating_sub(age))
}

/// The caller's variables, for a command. No search path keeps a directory that is relative, or fails `is_safe`.
pub fn environment(caller: &Caller, is_safe: impl Fn(&Path) -> bool) -> Vec<(String, String)> {
    let is_kept = |dir: &&str| dir.starts_with('/') && is_safe(dir.as_ref());
    let mut variables = Vec::new();
    for (name, value) in &caller.variables {
        let (Some(name), Some(value)) = (name.to_str(), value.to_str()) else { continue };
        let mut value = value.to_owned();
        if name.ends_with("PATH") || ["ENV", "BASH_ENV", "VIRTUAL_ENV"].contains(&name) {
            value = Vec::from_iter(value.split(':').filter(is_kept)).join(":");
        }
        if !value.is_empty() && !["PWD", "OLDPWD"].contains(&name) {
            variables.push((name.into(), value));
        }
    }
    variables
}
