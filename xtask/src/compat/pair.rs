//! Runs today's binary and a release's on the same sandboxes.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::Result;
use crate::fixture::Fixture;
use crate::lab::read;

/// Today's binary and a release's, on one state directory.
pub struct Pair {
    pub fixture: Fixture,
    pub old: PathBuf,
    /// The commit that `old` was built from.
    pub release: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Version {
    Old,
    New,
}

impl Pair {
    pub fn command(&self, version: Version, arguments: &[&str]) -> Command {
        match version {
            Version::Old => self.fixture.program(&self.old, arguments),
            Version::New => self.fixture.sandbox(arguments),
        }
    }

    pub fn ok(&self, version: Version, arguments: &[&str]) -> Result<String> {
        read(&mut self.command(version, arguments))
            .map_err(|error| format!("{arguments:?}: {error}").into())
    }

    /// As `ok`, for a call that says nothing of the network, and so leaves it to the task.
    pub fn call(&self, version: Version, arguments: &[&str]) -> Result<String> {
        read(self.command(version, arguments).env_remove("SANDBOX_NETWORK"))
    }

    /// The exit code and the JSON, also of a call that fails.
    pub fn json(&self, version: Version, arguments: &[&str]) -> Result<(Option<i32>, Value)> {
        let (verb, rest) = arguments.split_at(if arguments[0] == "job" { 2 } else { 1 });
        let output = self.command(version, verb).arg("--json").args(rest).output()?;
        let json = serde_json::from_slice(&output.stdout);
        Ok((output.status.code(), json.map_err(|error| format!("{arguments:?}: {error}"))?))
    }
}

pub fn ensure(holds: bool, otherwise: impl Into<String>) -> Result {
    if holds { Ok(()) } else { Err(otherwise.into().into()) }
}
