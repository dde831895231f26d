//! The user's instructions, skills and preferences for an agent: where they are, and what of them may go into a sandbox.
//!
//! At most 64 MiB, 10,000 entries and 12 levels are copied. What the user has deleted is deleted inside too.

use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use crate::settings::caller::Caller;
use crate::settings::environment::EnvName;
use crate::working_copy::incoming::may_hold_credentials;
use crate::{Error, Result};

/// One entry of an agent's `files`: `~/PATH`, or `${VARIABLE:-~/DIR}/PATH` where a variable can move the directory.
#[derive(Debug, Clone, PartialEq)]
pub struct UserFile {
    variable: Option<EnvName>,
    dir: PathBuf,
    rest: PathBuf,
}

impl UserFile {
    pub fn on_host(&self, caller: &Caller) -> Option<PathBuf> {
        let dir = caller
            .base_dir(self.variable.as_ref().map_or("", EnvName::as_str), self.dir.to_str()?)?;
        Some(dir.join(&self.rest).components().collect())
    }

    /// Its path from the sandbox's home.
    pub fn in_home(&self) -> PathBuf {
        self.dir.join(&self.rest).components().collect()
    }
}

impl FromStr for UserFile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (variable, dir, rest) = match text.strip_prefix("${") {
                Some(text) => {
                    let (variable, text) = text.split_once(":-~/")?;
                    let (dir, rest) = text.split_once('}')?;
                    (Some(variable.parse().ok()?), dir, rest.trim_start_matches('/'))
                }
                None => (None, "", text.strip_prefix("~/")?),
            };
            let file = Self { variable, dir: dir.into(), rest: rest.into() };
            let path = file.in_home();
            let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
            (is_inside && path.file_name().is_some()).then_some(file)
        };
        parse().ok_or_else(|| {
            let hint = "write ~/PATH, or ${VARIABLE:-~/DIR}/PATH";
            Error::invalid(format!("{text:?} is not a path inside your home"), hint)
        })
    }
}

/// Whether something in a directory of the user's stays behind.
pub fn stays_behind(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let logins: [&[u8]; 4] = [b".git", b".credentials.json", b"auth.json", b"credentials.json"];
    logins.contains(&name) || may_hold_credentials(name)
}
